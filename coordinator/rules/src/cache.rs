//! The objects of one kind, as a watch and our own calls have shown them.

use std::{collections::BTreeSet, sync::Arc};

use bootc_model::{
    object::View,
    watch::{Event, Watched},
};

/// Ordered by UID, so that a late event about a deleted object cannot hide its namesake.
#[derive(Clone, Debug, Hash)]
pub struct Cache<T> {
    objects: Vec<Arc<T>>,
    /// The last state of deleted objects, until [`Self::forget_departed`].
    departed: Vec<Arc<T>>,
    /// During a list, the objects that it has not shown yet.
    unlisted: BTreeSet<String>,
    pub synced: bool,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { objects: Vec::new(), departed: Vec::new(), unlisted: BTreeSet::new(), synced: false }
    }
}

impl<T: View> Cache<T> {
    pub fn get(&self, uid: &str) -> Option<&T> {
        self.shared(uid).map(AsRef::as_ref)
    }

    pub(crate) fn shared(&self, uid: &str) -> Option<&Arc<T>> {
        self.objects.get(position(&self.objects, uid).ok()?)
    }

    /// The object, or what it was when it was deleted.
    pub fn last_seen(&self, uid: &str) -> Option<&T> {
        self.get(uid).or_else(|| self.departed.get(position(&self.departed, uid).ok()?).map(AsRef::as_ref))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.objects.iter().map(AsRef::as_ref)
    }

    pub fn count(&self) -> usize {
        self.objects.len()
    }

    /// For a cache that watches one name. A namesake that was deleted can linger for a moment.
    pub fn only(&self) -> Option<&T> {
        self.iter().max_by_key(|object| object.id().revision())
    }

    /// Takes in an object, unless we have a later version: the watch lags behind our own writes.
    pub fn put(&mut self, object: T) {
        if self.is_newer(&object) {
            insert(&mut self.objects, Arc::new(object));
        }
    }

    pub fn is_newer(&self, object: &T) -> bool {
        self.get(&object.id().uid).is_none_or(|ours| !object.id().precedes(ours.id()))
    }

    pub fn remove(&mut self, uid: &str) {
        if let Ok(index) = position(&self.objects, uid) {
            insert(&mut self.departed, self.objects.remove(index));
        }
    }

    pub fn forget_departed(&mut self, keep: impl Fn(&str) -> bool) {
        self.departed.retain(|object| keep(&object.id().uid));
    }

    pub fn follow(&mut self, watched: Watched<T>) {
        match watched {
            Watched::Event(event) => self.apply(*event),
            Watched::NotServed => self.replace(Vec::new()),
            Watched::Broken => self.synced = false,
        }
    }

    pub fn apply(&mut self, event: Event<T>) {
        match event {
            Event::Apply(object) => self.put(object),
            Event::Delete(object) => {
                self.remove(&object.id().uid);
                insert(&mut self.departed, Arc::new(object));
            }
            Event::Init => {
                (self.unlisted, self.synced) = (self.iter().map(|object| object.id().uid.clone()).collect(), false)
            }
            // A list wins whatever its versions, which go back when etcd is restored.
            Event::InitApply(object) => {
                self.unlisted.remove(&object.id().uid);
                // Others share what we have, so a second copy of it would double our memory.
                if self.get(&object.id().uid) != Some(&object) {
                    insert(&mut self.objects, Arc::new(object));
                }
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

    /// Takes on the objects of `later`, and returns the old and the new version of each that differed.
    /// Those that did not are told by their address, and not even read.
    pub(crate) fn catch_up(&mut self, later: &Self) -> Vec<Arc<T>> {
        let mut changes = Vec::new();
        for (ours, theirs) in [(&mut self.objects, &later.objects), (&mut self.departed, &later.departed)] {
            let mut old = std::mem::replace(ours, Vec::with_capacity(theirs.len())).into_iter().peekable();
            for new in theirs {
                while let Some(gone) = old.next_if(|old| !Arc::ptr_eq(old, new) && old.id().uid <= new.id().uid) {
                    changes.push(gone);
                }
                let kept = old.next_if(|old| Arc::ptr_eq(old, new));
                changes.extend(kept.is_none().then(|| new.clone()));
                ours.push(kept.unwrap_or_else(|| new.clone()));
            }
            changes.extend(old);
        }
        changes
    }
}

fn position<T: View>(objects: &[Arc<T>], uid: &str) -> Result<usize, usize> {
    objects.binary_search_by(|object| object.id().uid.as_str().cmp(uid))
}

fn insert<T: View>(objects: &mut Vec<Arc<T>>, object: Arc<T>) {
    match position(objects, &object.id().uid) {
        Ok(index) => objects[index] = object,
        Err(index) => objects.insert(index, object),
    }
}

#[cfg(test)]
mod tests {

    use bootc_model::{node::Node, object::Id};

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
    fn catching_up_names_only_what_changed() {
        let (mut earlier, mut cache) = (Cache::default(), Cache::default());
        cache.replace(vec![node("a", 1), node("b", 2), node("d", 3), node("e", 4)]);
        assert_eq!(earlier.catch_up(&cache).len(), 4);
        cache.replace(vec![node("a", 1), node("b", 5), node("c", 6), node("d", 3)]);
        let changes: Vec<_> = earlier.catch_up(&cache).into_iter().map(Arc::unwrap_or_clone).collect();
        assert_eq!(changes, [node("b", 2), node("b", 5), node("c", 6), node("e", 4), node("e", 4)]);
        assert_eq!(earlier.catch_up(&cache), []);
    }

    #[test]
    fn a_list_drops_what_it_does_not_show() {
        let mut cache = Cache::default();
        cache.replace(vec![node("a", 5), node("b", 6)]);
        cache.replace(vec![node("b", 2)]);
        assert_eq!(cache.iter().collect::<Vec<_>>(), [&node("b", 2)]);
    }
}
