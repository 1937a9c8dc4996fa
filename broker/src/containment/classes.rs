//! The classes of data that each task has read.

use std::ops::Bound;

use jiff::Timestamp;
use keyleash_policy::{Policy, Service};
use serde::{Deserialize, Serialize};

use crate::store::{Record, Store, Table};
use crate::tokens::Task;

/// A row for each task and class, so that two nodes never write over each other.
pub struct DataRead(Table<Mark>);

#[derive(Serialize, Deserialize)]
struct Mark {
    /// The task's deadline.
    until: Timestamp,
}

impl Record for Mark {
    const TABLE: &'static str = "data_read";
}

impl DataRead {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Table::open(store).map(Self)
    }

    /// What the task has read that `service` is not cleared for. A class that no service has any more is let go.
    pub fn exposed(&self, policy: &Policy, task: &Task, service: &Service) -> Vec<String> {
        let mut classes = Vec::new();
        self.each(task, |class| {
            if !service.may_receive(class)
                && policy.services().iter().any(|any| any.data.iter().any(|own| own == class))
            {
                classes.push(class.to_owned());
            }
        });
        classes
    }

    /// Any call counts as reading, since a write's reply can hold the data too. True if that is news.
    pub(super) fn mark(&self, task: &Task, service: &Service) -> bool {
        if service.data.is_empty() {
            return false;
        }
        let mut known = 0;
        self.each(task, |class| known += service.data.iter().filter(|own| *own == class).count());
        if known == service.data.len() {
            return false;
        }
        let mut rows = self.0.write();
        for class in &service.data {
            rows.put(&format!("{}/{class}", task.id), Mark { until: task.deadline });
        }
        true
    }

    pub(super) fn tidy(&self, now: Timestamp) {
        if now.as_second() % 60 == 0 {
            self.0.write().remove_where(|_, mark| mark.until < now);
        }
    }

    fn each(&self, task: &Task, visit: impl FnMut(&str)) {
        let rows = self.0.read();
        let from_task = rows.range::<str, _>((Bound::Included(task.id.as_str()), Bound::Unbounded));
        from_task.map_while(|(id, _)| id.strip_prefix(task.id.as_str())?.strip_prefix('/')).for_each(visit);
    }
}
