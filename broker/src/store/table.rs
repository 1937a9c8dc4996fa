//! A stored table that is kept whole in memory.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{Change, Record, Store};

type Rows<R> = BTreeMap<String, R>;

pub struct Table<R> {
    store: Store,
    rows: Arc<RwLock<Rows<R>>>,
}

/// Changes show at once, and are durable with the store's next flush.
pub struct TableWriter<'a, R> {
    store: &'a Store,
    rows: RwLockWriteGuard<'a, Rows<R>>,
}

impl<R: Record> Table<R> {
    pub fn open(store: &Store) -> anyhow::Result<Self> {
        let rows = Arc::new(RwLock::new(Rows::new()));
        let followed = rows.clone();
        let load = || store.load().map(|records| rows.write().extend(records));
        store.follow_after(load, move |changes| {
            let mut rows = followed.write();
            for (id, record) in changes {
                match record {
                    Some(record) => rows.insert(id, record),
                    None => rows.remove(&id),
                };
            }
        })?;
        Ok(Self { store: store.clone(), rows })
    }

    /// Calls `then` whenever another node has changed the table.
    pub fn after_change(&self, then: impl Fn() + Send + 'static) {
        self.store.follow::<R>(move |_| then());
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Rows<R>> {
        self.rows.read()
    }

    pub fn write(&self) -> TableWriter<'_, R> {
        TableWriter { store: &self.store, rows: self.rows.write() }
    }
}

impl<R: Record> TableWriter<'_, R> {
    pub fn put(&mut self, id: &str, record: R) -> Option<R> {
        self.store.commit([Change::put(id, &record)]);
        self.rows.insert(id.to_owned(), record)
    }

    pub fn remove(&mut self, id: &str) -> Option<R> {
        self.rows.remove(id).inspect(|_| drop(self.store.commit([Change::delete::<R>(id)])))
    }

    /// Also if this node, being cut off, has never seen it.
    pub fn remove_anywhere(&mut self, id: &str) {
        self.rows.remove(id);
        self.store.commit([Change::delete::<R>(id)]);
    }

    pub fn remove_where(&mut self, is_removed: impl Fn(&str, &R) -> bool) -> Vec<(String, R)> {
        let removed: Vec<_> = self.rows.extract_if(.., |id, record| is_removed(id, record)).collect();
        if !removed.is_empty() {
            self.store.commit(removed.iter().map(|(id, _)| Change::delete::<R>(id)));
        }
        removed
    }
}

impl<R> Deref for TableWriter<'_, R> {
    type Target = Rows<R>;

    fn deref(&self) -> &Rows<R> {
        &self.rows
    }
}
