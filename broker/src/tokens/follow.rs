//! Taking in the tasks and tokens of other nodes.

use std::collections::HashSet;
use std::sync::Arc;

use super::node::{StoredNode, Task};
use super::tree::{Ended, Tree};
use crate::store::{Change, Changes};

impl Tree {
    pub fn follow_tasks(&mut self, changes: Changes<'_, Task>) -> Ended {
        let mut ended = Vec::new();
        for (id, task) in changes {
            self.awaiting_root.remove(&id);
            match task {
                Some(task) if self.root(&id).is_none() => drop(self.awaiting_root.insert(id, Arc::new(task))),
                Some(_) => {}
                None => ended.push(id),
            }
        }
        self.unlink(ended, |_| true)
    }

    pub fn follow_nodes(
        &mut self,
        changes: Changes<'_, StoredNode>,
        is_stopped: impl Fn(&str) -> bool,
    ) -> Ended {
        let (mut written, mut deleted, mut orphans) = (Vec::new(), HashSet::new(), Vec::new());
        for (id, stored) in changes {
            match stored {
                Some(stored) => written.push((id, stored)),
                None => drop(deleted.insert(id)),
            }
        }
        written.sort_by_key(|(_, stored)| stored.depth);
        for (id, stored) in written {
            if let Some(node) = self.node(&id).cloned() {
                self.raise_expiry(&node, stored.expires);
                continue;
            }
            let task = self
                .root(&stored.task_id)
                .map(|root| root.task.clone())
                .or_else(|| self.awaiting_root.remove(&stored.task_id));
            // Its node had not yet heard of a kill when it made this one.
            if is_stopped(&stored.agent)
                || task.is_none_or(|task| self.link(id.clone(), task, stored).is_err())
            {
                orphans.push(Change::delete::<StoredNode>(&id));
            }
        }
        if !orphans.is_empty() {
            self.store.commit(orphans);
        }
        let tasks: HashSet<String> =
            deleted.iter().filter_map(|id| Some(self.node(id)?.task.id.clone())).collect();
        self.unlink(tasks, |node| deleted.contains(&node.id))
    }
}
