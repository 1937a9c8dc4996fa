//! The order in which one channel's messages go out, and when each is tried again.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::link::Retry;

/// Seconds before each further attempt.
const PAUSES: [u64; 7] = [1, 2, 5, 15, 60, 120, 300];
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A message this old is not tried again, so a backlog behind a slow server drains.
const STALE: Duration = Duration::from_secs(900);
pub const WAITING_FOR_AN_AGENT: usize = 1000;

pub struct Queue<T> {
    /// Oldest first. A job stays here while it is being sent.
    jobs: Vec<Job<T>>,
    quiet_until: Option<Instant>,
}

struct Job<T> {
    agent: String,
    approval: String,
    content: T,
    queued: Instant,
    due: Instant,
    attempts: usize,
}

pub enum Next<T> {
    /// Report on it with [`Queue::finish`] or [`Queue::retry`].
    Send(Ticket, T),
    WaitUntil(Instant),
    Idle,
}

/// A job's place. It holds, as only the one sender takes jobs out.
#[derive(Clone, Copy)]
pub struct Ticket(usize);

impl<T: Clone> Queue<T> {
    pub fn new() -> Self {
        Self { jobs: Vec::new(), quiet_until: None }
    }

    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    pub fn latest(&self, approval: &str) -> Option<&T> {
        self.jobs.iter().rfind(|job| job.approval == approval).map(|job| &job.content)
    }

    /// False when the agent has too many waiting.
    pub fn push(&mut self, agent: &str, approval: &str, content: T, now: Instant) -> bool {
        let has_room = self.jobs.iter().filter(|job| job.agent == agent).count() < WAITING_FOR_AN_AGENT;
        if has_room {
            let (agent, approval) = (agent.to_owned(), approval.to_owned());
            self.jobs.push(Job { agent, approval, content, queued: now, due: now, attempts: 0 });
        }
        has_room
    }

    /// One approval's messages keep their order. The agent with the fewest waiting goes first, so that a flood
    /// from one delays no other.
    pub fn next(&self, now: Instant) -> Next<T> {
        let mut backlog = HashMap::<&str, usize>::new();
        self.jobs.iter().for_each(|job| *backlog.entry(&job.agent).or_default() += 1);
        let earliest = self.quiet_until.map_or(now, |quiet| quiet.max(now));
        let mut seen = HashSet::new();
        let heads = self.jobs.iter().enumerate().filter(|(_, job)| seen.insert(&job.approval));
        match heads.min_by_key(|(_, job)| (job.due.max(earliest), backlog.get(job.agent.as_str()))) {
            None => Next::Idle,
            Some((_, job)) if job.due.max(earliest) > now => Next::WaitUntil(job.due.max(earliest)),
            Some((index, job)) => Next::Send(Ticket(index), job.content.clone()),
        }
    }

    pub fn finish(&mut self, Ticket(index): Ticket) {
        self.jobs.remove(index);
    }

    /// False when the job was given up on.
    pub fn retry(&mut self, ticket: Ticket, retry: Retry, now: Instant) -> bool {
        if let Retry::After(pause) = retry {
            self.quiet_until = Some(now + pause.min(LONGEST_PAUSE));
        }
        if let Some(job) = self.jobs.get_mut(ticket.0)
            && let Some(&pause) = PAUSES.get(job.attempts)
            && retry != Retry::Never
            && now - job.queued < STALE
        {
            (job.attempts, job.due) = (job.attempts + 1, now + Duration::from_secs(pause));
            return true;
        }
        self.finish(ticket);
        false
    }
}

#[cfg(test)]
#[path = "queue_tests.rs"]
mod tests;
