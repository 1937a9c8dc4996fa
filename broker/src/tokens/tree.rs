//! Adding and removing nodes. One lock orders mints against kills, in memory and in the store alike.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use keyleash_sdk::{KillTarget, OpenWork, TaskInfo, TaskQuery};

use super::node::{Node, StoredNode, Task};
use crate::limits::{TOKENS_IN_A_TASK, Usage};
use crate::refusal::{Refusal, Refused};
use crate::store::{Change, Commit, Store};

/// Seconds for which an expired token can still be renewed, so that an orchestrator can resume.
const RENEWABLE_AFTER_EXPIRY: i64 = 3600;

pub struct Tree {
    pub(super) store: Store,
    /// Tasks of other nodes whose root has yet to arrive.
    pub(super) awaiting_root: HashMap<String, Arc<Task>>,
    nodes: HashMap<String, Arc<Node>>,
    /// The root first, and each parent before its children.
    tasks: HashMap<String, Vec<Arc<Node>>>,
    usage: HashMap<String, Arc<Usage>>,
    /// The nodes to look at again, by Unix second.
    due: BTreeMap<i64, Vec<Weak<Node>>>,
}

#[derive(Default)]
pub struct Ended {
    pub nodes: Vec<Arc<Node>>,
    pub cut: OpenWork,
}

impl Tree {
    pub fn load(store: Store) -> anyhow::Result<Self> {
        let tasks: HashMap<_, _> =
            store.load::<Task>()?.into_iter().map(|(id, task)| (id, Arc::new(task))).collect();
        let mut orphans = Vec::new();
        let mut stored = store.load::<StoredNode>()?;
        stored.sort_by_key(|(_, node)| node.depth);
        let mut tree = Self {
            store,
            awaiting_root: HashMap::new(),
            nodes: HashMap::new(),
            tasks: HashMap::new(),
            usage: HashMap::new(),
            due: BTreeMap::new(),
        };
        for (id, node) in stored {
            if tasks.get(&node.task_id).is_none_or(|task| tree.link(id.clone(), task.clone(), node).is_err())
            {
                orphans.push(Change::delete::<StoredNode>(&id));
            }
        }
        if !orphans.is_empty() {
            tree.store.commit(orphans);
        }
        Ok(tree)
    }

    pub fn node(&self, id: &str) -> Option<&Arc<Node>> {
        self.nodes.get(id)
    }

    pub fn root(&self, task_id: &str) -> Option<&Arc<Node>> {
        self.tasks.get(task_id)?.first()
    }

    pub fn usage(&mut self, agent: &str) -> Arc<Usage> {
        self.usage.entry(agent.to_owned()).or_default().clone()
    }

    /// The nodes of each task that the query asks for, oldest task first.
    pub fn trees(&self, query: &TaskQuery) -> Vec<Vec<Arc<Node>>> {
        let is_wanted = |nodes: &&Vec<Arc<Node>>| {
            (query.all || nodes.first().is_some_and(|root| root.check_alive().is_ok()))
                && query.agent.as_ref().is_none_or(|agent| nodes.iter().any(|node| node.agent == *agent))
        };
        let mut trees: Vec<_> = self.tasks.values().filter(is_wanted).cloned().collect();
        trees.sort_by_key(|nodes| nodes.first().map(|root| root.task.started));
        trees
    }

    pub fn insert(&mut self, id: String, task: Arc<Task>, node: StoredNode) -> Refused<(Arc<Node>, Commit)> {
        if self.tasks.get(&task.id).is_some_and(|nodes| nodes.len() >= TOKENS_IN_A_TASK) {
            return Err(Refusal::over_limit("tokens in a task", TOKENS_IN_A_TASK)
                .next_step("revoke those that are done"));
        }
        let token = Change::put(&id, &node);
        let new_task = node.parent_id.is_none().then(|| Change::put(&task.id, &*task));
        Ok((self.link(id, task, node)?, self.store.commit(new_task.into_iter().chain([token]))))
    }

    pub fn extend(&mut self, node: &Arc<Node>, expires: i64) -> Refused<Commit> {
        if node.is_dead() {
            return Err(super::revoked());
        }
        self.raise_expiry(node, expires);
        Ok(self.store.commit([Change::put(&node.id, &node.stored())]))
    }

    /// Ends the target with all its descendants, and cuts their work. The store's next flush makes it durable.
    pub fn kill(&mut self, target: &KillTarget) -> Ended {
        match target {
            KillTarget::Task(id) => self.remove([id.clone()], |_| true),
            KillTarget::Token(id) => {
                self.remove(self.node(id).map(|node| node.task.id.clone()), |node| node.id == *id)
            }
            KillTarget::Agent(agent) => self.kill_where(|node| node.agent == *agent),
            KillTarget::All => self.kill_where(|_| true),
        }
    }

    pub fn kill_where(&mut self, is_target: impl Fn(&Node) -> bool) -> Ended {
        self.remove(self.tasks.keys().cloned().collect::<Vec<_>>(), is_target)
    }

    /// Ends a task or token that this node, being cut off, may not have heard of.
    pub fn kill_unseen(&self, target: &KillTarget) {
        self.store.commit(match target {
            KillTarget::Task(id) => Some(Change::delete::<Task>(id)),
            KillTarget::Token(id) => Some(Change::delete::<StoredNode>(id)),
            KillTarget::Agent(_) | KillTarget::All => None,
        });
    }

    /// Cuts all work under way, and ends no token.
    pub fn cut_all(&self) {
        self.nodes.values().for_each(|node| node.cut(&mut OpenWork::default()));
    }

    /// Cuts the work of tokens that have expired. The leader, who records it, clears away those that can no
    /// longer be renewed.
    pub fn sweep(&mut self, now: i64, is_leader: bool) -> Ended {
        let later = self.due.split_off(&(now + 1));
        let mut tasks = HashSet::new();
        for node in
            std::mem::replace(&mut self.due, later).into_values().flatten().filter_map(|node| node.upgrade())
        {
            if node.is_dead() || now < node.expiry() {
                continue;
            }
            node.cut(&mut OpenWork::default());
            if is_leader && now >= clearing_time(&node) {
                tasks.insert(node.task.id.clone());
            } else {
                self.due.entry(clearing_time(&node)).or_default().push(Arc::downgrade(&node));
            }
        }
        self.remove(tasks, |node| now >= clearing_time(node))
    }

    pub(super) fn raise_expiry(&mut self, node: &Arc<Node>, expires: i64) {
        if node.expires.fetch_max(expires, Ordering::SeqCst) < expires {
            self.due.entry(expires).or_default().push(Arc::downgrade(node));
        }
    }

    pub(super) fn link(&mut self, id: String, task: Arc<Task>, stored: StoredNode) -> Refused<Arc<Node>> {
        let parent =
            stored.parent_id.map(|id| self.node(&id).cloned().ok_or_else(super::revoked)).transpose()?;
        let usage = self.usage(&task.agent);
        let node = Arc::new(Node {
            id,
            task,
            parent,
            agent: stored.agent,
            depth: stored.depth,
            scope: stored.scope,
            budget: stored.budget,
            tab: Default::default(),
            purpose: stored.purpose,
            sandbox: stored.sandbox,
            ttl: stored.ttl,
            expires: stored.expires.into(),
            dead: false.into(),
            flights: Default::default(),
            counted: Some(usage.tokens.take(1)?).into(),
            usage,
        });
        self.nodes.insert(node.id.clone(), node.clone());
        self.tasks.entry(node.task.id.clone()).or_default().push(node.clone());
        self.due.entry(stored.expires).or_default().push(Arc::downgrade(&node));
        Ok(node)
    }

    fn remove(
        &mut self,
        tasks: impl IntoIterator<Item = String>,
        is_target: impl Fn(&Node) -> bool,
    ) -> Ended {
        let ended = self.unlink(tasks, is_target);
        if !ended.nodes.is_empty() {
            ended.roots().for_each(|root| self.store.counters.forget(&root.task.id));
            let tasks = ended.roots().map(|root| Change::delete::<Task>(&root.task.id));
            self.store
                .commit(tasks.chain(ended.nodes.iter().map(|node| Change::delete::<StoredNode>(&node.id))));
        }
        ended
    }

    /// From memory only.
    pub(super) fn unlink(
        &mut self,
        tasks: impl IntoIterator<Item = String>,
        is_target: impl Fn(&Node) -> bool,
    ) -> Ended {
        let mut ended = Ended::default();
        for task_id in tasks {
            let Some(nodes) = self.tasks.get_mut(&task_id) else { continue };
            let dies = |node: &mut Arc<Node>| {
                is_target(node) || node.parent.as_ref().is_some_and(|parent| parent.is_dead())
            };
            for node in nodes.extract_if(.., dies) {
                node.dead.store(true, Ordering::SeqCst);
                node.cut(&mut ended.cut);
                node.counted.lock().take();
                self.nodes.remove(&node.id);
                ended.nodes.push(node);
            }
            if nodes.is_empty() {
                self.tasks.remove(&task_id);
            }
        }

        ended
    }
}

fn clearing_time(node: &Node) -> i64 {
    (node.expiry() + RENEWABLE_AFTER_EXPIRY).min(node.task.deadline.as_second())
}

impl Ended {
    pub fn roots(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.iter().filter(|node| node.parent.is_none())
    }

    /// The top of each subtree that ended.
    pub fn tops(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.iter().filter(|node| node.parent.as_ref().is_none_or(|parent| !parent.is_dead()))
    }
}

impl Task {
    pub fn info(&self, nodes: &[Arc<Node>]) -> TaskInfo {
        TaskInfo {
            task_id: self.id.clone(),
            agent: self.agent.clone(),
            purpose: self.purpose.clone(),
            labels: self.labels.clone(),
            started_by: self.started_by.clone(),
            started: self.started,
            deadline: self.deadline,
            tokens: nodes.iter().map(|node| node.info()).collect(),
        }
    }
}
