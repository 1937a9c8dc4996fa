//! Background work that ends with the command that it serves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

const MAX_CONNECTIONS: u64 = 4096;

#[derive(Clone)]
pub struct Tasks {
    ended: CancellationToken,
}

impl Tasks {
    /// All that is spawned stops when the guard is dropped.
    pub fn new() -> (Self, DropGuard) {
        let ended = CancellationToken::new();
        (Self { ended: ended.clone() }, ended.drop_guard())
    }

    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        // Selecting on the token would lock it at every wake-up of a busy connection.
        let mut work = tokio::spawn(async { drop(work.await) });
        let ended = self.ended.clone();
        tokio::spawn(async move {
            ended.run_until_cancelled(&mut work).await;
            work.abort();
        });
    }

    /// Serves each connection in a task of its own. Past the limit, new ones wait in the backlog, so that
    /// the launcher keeps the descriptors that it needs to renew the token.
    pub fn serve<F>(&self, listener: TcpListener, serve: impl Fn(TcpStream) -> F + Send + 'static)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS.min(descriptors / 4) as usize));
        let tasks = self.clone();
        self.spawn(async move {
            while let Ok(place) = Arc::clone(&room).acquire_owned().await {
                let (stream, _) = keep_trying(|| listener.accept()).await;
                let _ = stream.set_nodelay(true);
                let served = serve(stream);
                tasks.spawn(async move { (served.await, place) });
            }
        });
    }
}

/// Running out of descriptors passes; a listener must outlive it.
pub async fn keep_trying<T, F: Future<Output = io::Result<T>>>(attempt: impl Fn() -> F) -> T {
    loop {
        if let Ok(value) = attempt().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
