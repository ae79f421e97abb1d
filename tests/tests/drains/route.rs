//! A way to the test's own API server that can be made to fail.

use kube::Client;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::scene::{DRAINER, plane};

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Open,
    Cut,
    /// Requests get through, but connections that were already open, such as watches, hear nothing back.
    Lagging,
}

/// A drainer's client, and the switch for its route.
pub async fn unreliable_client() -> (Client, watch::Sender<Route>) {
    let mut access = plane().await.access.clone();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let direct = std::mem::replace(&mut access.endpoint, format!("https://{}", listener.local_addr().unwrap()));
    let (switch, route) = watch::channel(Route::Open);
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let far = TcpStream::connect(direct.trim_start_matches("https://")).await.unwrap();
            tokio::spawn(relay(near, far, route.clone()));
        }
    });
    (access.client_as(Some(DRAINER)).await.unwrap(), switch)
}

async fn relay(mut near: TcpStream, mut far: TcpStream, mut route: watch::Receiver<Route>) -> Result<()> {
    let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (near.split(), far.split());
    let (can_lag, mut lag) = (*route.borrow() == Route::Open, route.clone());
    let answers = async {
        let mut buffer = vec![0; 16 * 1024];
        while let count @ 1.. = from_far.read(&mut buffer).await? {
            drop(lag.wait_for(|route| !can_lag || *route != Route::Lagging).await);
            to_near.write_all(&buffer[..count]).await?;
        }
        Ok(())
    };
    let cut = async { drop(route.wait_for(|route| *route == Route::Cut).await) };
    tokio::select! {
        biased;
        () = cut => Ok(()),
        ended = tokio::io::copy(&mut from_near, &mut to_far) => ended.map(drop),
        ended = answers => ended,
    }
}
