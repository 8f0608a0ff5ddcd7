//! The objects of one kind, as a watch and our own calls have shown them.

use std::collections::{BTreeMap, BTreeSet};

use bootc_shared::api::View;
use kube::runtime::watcher::Event;

/// Keyed by UID, so that a late event about a deleted object cannot hide its namesake.
#[derive(Clone, Debug, Hash)]
pub struct Cache<T> {
    // Boxed, since a tree's nodes are only part full.
    objects: BTreeMap<String, Box<T>>,
    /// The last state of deleted objects, until [`Self::forget_departed`].
    departed: BTreeMap<String, Box<T>>,
    /// During a list, the objects that it has not shown yet.
    unlisted: BTreeSet<String>,
    pub synced: bool,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), departed: BTreeMap::new(), unlisted: BTreeSet::new(), synced: false }
    }
}

impl<T: View> Cache<T> {
    pub fn get(&self, uid: &str) -> Option<&T> {
        self.objects.get(uid).map(AsRef::as_ref)
    }

    /// The object, or what it was when it was deleted.
    pub fn last_seen(&self, uid: &str) -> Option<&T> {
        self.get(uid).or(self.departed.get(uid).map(AsRef::as_ref))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.objects.values().map(AsRef::as_ref)
    }

    pub fn count(&self) -> usize {
        self.objects.len()
    }

    /// For a cache that watches one name. A namesake that was deleted can linger for a moment.
    pub fn only(&self) -> Option<&T> {
        self.iter().max_by_key(|object| revision(*object))
    }

    /// Takes in an object, unless we have a later version: the watch lags behind our own writes.
    pub fn put(&mut self, object: T) {
        if self.is_newer(&object) {
            self.objects.insert(object.id().uid.clone(), Box::new(object));
        }
    }

    pub fn is_newer(&self, object: &T) -> bool {
        self.get(&object.id().uid).and_then(revision).zip(revision(object)).is_none_or(|(ours, new)| new >= ours)
    }

    pub fn remove(&mut self, uid: &str) {
        self.departed.extend(self.objects.remove_entry(uid));
    }

    pub fn forget_departed(&mut self, keep: impl Fn(&str) -> bool) {
        self.departed.retain(|uid, _| keep(uid));
    }

    pub fn apply(&mut self, event: Event<T>) {
        match event {
            Event::Apply(object) => self.put(object),
            Event::Delete(object) => {
                let uid = object.id().uid.clone();
                self.objects.remove(&uid);
                self.departed.insert(uid, Box::new(object));
            }
            Event::Init => (self.unlisted, self.synced) = (self.objects.keys().cloned().collect(), false),
            // A list wins whatever its versions, which go back when etcd is restored.
            Event::InitApply(object) => {
                self.unlisted.remove(&object.id().uid);
                self.objects.insert(object.id().uid.clone(), Box::new(object));
            }
            Event::InitDone => {
                std::mem::take(&mut self.unlisted).iter().for_each(|uid| self.remove(uid));
                self.synced = true;
            }
        }
    }

    pub fn replace(&mut self, objects: Vec<T>) {
        self.apply(Event::Init);
        objects.into_iter().for_each(|object| self.apply(Event::InitApply(object)));
        self.apply(Event::InitDone);
    }
}

fn revision<T: View>(object: &T) -> Option<u64> {
    object.id().version.parse().ok()
}

#[cfg(test)]
mod tests {
    use bootc_shared::{api::Id, node::Node};

    use super::*;

    fn node(uid: &str, version: u32) -> Node {
        Node { id: Id { name: "same".into(), uid: uid.into(), version: version.to_string() }, ..Node::default() }
    }

    #[test]
    fn a_lagging_watch_undoes_none_of_our_writes() {
        let mut cache = Cache::default();
        cache.put(node("new", 10));
        for event in [Event::Apply(node("old", 7)), Event::Delete(node("old", 8)), Event::Apply(node("new", 9))] {
            cache.apply(event);
        }
        assert_eq!(cache.iter().collect::<Vec<_>>(), [&node("new", 10)]);
        assert_eq!(cache.last_seen("old"), Some(&node("old", 8)));
    }

    #[test]
    fn a_list_drops_what_it_does_not_show() {
        let mut cache = Cache::default();
        cache.replace(vec![node("a", 5), node("b", 6)]);
        cache.replace(vec![node("b", 2)]);
        assert_eq!(cache.iter().collect::<Vec<_>>(), [&node("b", 2)]);
    }
}
