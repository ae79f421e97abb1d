//! One writer at a time.

use std::time::Duration;

use drover_cloud::{Error, Result};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Document, Store, Tag};

/// How long a lease outlives its last renewal.
const TERM: SignedDuration = SignedDuration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(4);
/// A holder that cannot renew stops this long after its last renewal, leaving time for calls in flight and clock skew.
const GIVE_UP_AFTER: Duration = Duration::from_secs(12);

#[derive(Serialize, Deserialize)]
struct Claim {
    holder: String,
    expires: Timestamp,
}

impl Document for Claim {
    const FORMAT: u32 = 1;
}

pub struct Lease<'a> {
    store: &'a Store,
    key: String,
    holder: String,
    tag: Option<Tag>,
    renewed: Instant,
}

impl<'a> Lease<'a> {
    /// Runs `work` under the lease at `key`, or returns nothing if another holds it.
    ///
    /// If the lease cannot be renewed, `work` is dropped at its next await, so it must be safe to cancel.
    pub async fn hold<T>(store: &'a Store, key: String, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let current = store.read::<Claim>(&key).await?;
        if current.as_ref().is_some_and(|claim| claim.value.expires > Timestamp::now()) {
            return Ok(None);
        }
        let holder = uuid::Uuid::new_v4().to_string();
        let mut lease = Self { store, key, holder, tag: current.map(|claim| claim.tag), renewed: Instant::now() };
        if !lease.write(Timestamp::now() + TERM).await? {
            return Ok(None);
        }
        let outcome = tokio::select! {
            outcome = work => outcome,
            lost = lease.keep() => return Err(lost),
        };
        // If this fails, the lease lapses by itself.
        let _ = lease.write(Timestamp::UNIX_EPOCH).await;
        outcome.map(Some)
    }

    /// Renews until that fails for good.
    async fn keep(&mut self) -> Error {
        let mut pause = RENEW_EVERY;
        loop {
            sleep(pause).await;
            let started = Instant::now();
            match timeout_at(self.renewed + GIVE_UP_AFTER, self.write(Timestamp::now() + TERM)).await {
                Ok(Ok(true)) => (self.renewed, pause) = (started, RENEW_EVERY),
                Ok(Err(_)) if self.renewed.elapsed() < GIVE_UP_AFTER => pause = Duration::from_millis(500),
                _ => return Error::passing(format!("lost the lease {}", self.key)),
            }
        }
    }

    /// Moves the expiry. Returns whether the lease is ours.
    async fn write(&mut self, expires: Timestamp) -> Result<bool> {
        let claim = Claim { holder: self.holder.clone(), expires };
        loop {
            if let Some(tag) = self.store.swap(&self.key, &claim, self.tag.as_ref()).await? {
                self.tag = Some(tag);
                return Ok(true);
            }
            // An earlier write of ours may have landed although its reply did not.
            match self.store.read::<Claim>(&self.key).await? {
                Some(current) if current.value.holder == self.holder => self.tag = Some(current.tag),
                _ => return Ok(false),
            }
        }
    }
}
