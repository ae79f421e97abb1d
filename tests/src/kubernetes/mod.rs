//! A real Kubernetes control plane on loopback, and what tests need around it.

mod control_plane;
mod kubelet;
mod observer;
mod workload;

use std::time::{Duration, Instant};

pub use control_plane::{Access, ControlPlane, installed_tools};
pub use kubelet::{KUBELET, NEVER_READY, RUN_FOR, START_DELAY, STOP_DELAY};
pub use observer::{Observer, PodLife, Score};
pub use workload::{Workload, budget, create, is_serving, node};

/// Long enough for a loaded machine; only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

/// Polls until `probe` yields a value.
///
/// # Panics
/// When it has not within three minutes, naming `what`.
pub async fn eventually<T, F: Future<Output = Option<T>>>(what: &str, mut probe: impl FnMut() -> F) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
