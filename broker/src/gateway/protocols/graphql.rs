//! Learns from a task's GraphQL replies which opaque ids belong to which parameters.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use bytes::BytesMut;
use futures_util::{StreamExt, stream};
use keyleash_policy::{Belonging, Call, Lesson};
use quick_cache::sync::Cache;

use crate::broker::Broker;
use crate::tokens::Node;

const REMEMBERED: usize = 50_000;
const LONGEST_ENTRY: usize = 512;
const LARGEST_REPLY: usize = 4 << 20;

/// By task, service and id. An id that has been forgotten satisfies no pin until it is read again.
pub struct Ids(Cache<(String, String, String), Belonging>);

impl Default for Ids {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Ids {
    pub(super) fn recall(&self, call: &mut Call<'_>, node: &Node) {
        let service = call.service();
        call.recall(|id| self.0.get(&(node.task.id.clone(), service.name.clone(), id.to_owned())));
    }
}

pub struct Learner {
    broker: Arc<Broker>,
    task: String,
    service: String,
    lessons: Vec<Lesson>,
}

impl Learner {
    pub fn new(call: &Call<'_>, broker: &Arc<Broker>, node: &Node) -> Option<Self> {
        let lessons = Some(call.lessons()).filter(|lessons| !lessons.is_empty())?;
        Some(Self {
            broker: broker.clone(),
            task: node.task.id.clone(),
            service: call.service().name.clone(),
            lessons,
        })
    }

    /// Holds the reply until it has been read, so that the client's next call finds the ids. A larger one
    /// passes unread.
    pub fn read(self, response: Response) -> Response {
        response.map(|body| {
            Body::from_stream(
                stream::once(async move {
                    let (mut rest, mut start, mut failure) =
                        (body.into_data_stream().fuse(), BytesMut::new(), None);
                    while start.len() <= LARGEST_REPLY && failure.is_none() {
                        match rest.next().await {
                            Some(Ok(chunk)) => start.extend_from_slice(&chunk),
                            Some(Err(error)) => failure = Some(Err(error)),
                            None => {
                                self.learn(&start);
                                break;
                            }
                        }
                    }
                    stream::iter([Ok(start.freeze())].into_iter().chain(failure)).chain(rest)
                })
                .flatten(),
            )
        })
    }

    fn learn(&self, reply: &[u8]) {
        let Ok(reply) = serde_json::from_slice(reply) else { return };
        for lesson in &self.lessons {
            let size: usize = lesson.belonging.iter().map(|(_, value)| value.len()).sum();
            for id in lesson.ids(&reply).into_iter().filter(|id| id.len() + size <= LONGEST_ENTRY) {
                self.broker.ids.0.insert(
                    (self.task.clone(), self.service.clone(), id.to_owned()),
                    lesson.belonging.clone(),
                );
            }
        }
    }
}
