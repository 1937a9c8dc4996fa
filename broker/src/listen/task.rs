//! Tasks that a kill can stop from outside.
//!
//! A reply whose reader has stalled is never polled, so it cannot notice that its token died. Instead the
//! task that carries it is stopped: the connection in HTTP/1.1, the one stream in HTTP/2.

use futures_util::future::{AbortHandle, Abortable};

tokio::task_local! {
    static THIS_TASK: AbortHandle;
}

pub fn spawn_stoppable(future: impl Future<Output: Send> + Send + 'static) {
    let (stop, stopped) = AbortHandle::new_pair();
    tokio::spawn(THIS_TASK.scope(stop, Abortable::new(future, stopped)));
}

/// What stops the current task, if [`spawn_stoppable`] started it.
pub fn this_task() -> Option<AbortHandle> {
    THIS_TASK.try_with(AbortHandle::clone).ok()
}

#[derive(Clone, Copy)]
pub struct Executor;

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        spawn_stoppable(future);
    }
}
