//! A watch, and the objects that it has shown.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bootc_k8s::{ApiError, Objects};
use bootc_model::{object::View, watch::Event};
use futures::{Stream, StreamExt};
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};

pub struct Reflector<T> {
    state: watch::Receiver<State<T>>,
    /// With the key that says which objects are watched.
    task: Option<(String, JoinHandle<()>)>,
    changed: Arc<Notify>,
    renewal: Duration,
}

enum State<T> {
    Listing,
    Broken,
    /// By UID.
    Synced(BTreeMap<String, T>),
}

impl<T: View> Reflector<T> {
    pub fn new(changed: &Arc<Notify>, renewal: Duration) -> Self {
        Self { state: watch::channel(State::Listing).1, task: None, changed: changed.clone(), renewal }
    }

    /// Keeps a watch of these objects running, or none.
    pub fn follow(&mut self, wanted: Option<(&str, Objects<T>)>) {
        let running = self.task.as_ref().filter(|(_, task)| !task.is_finished());
        if running.map(|(key, _)| key.as_str()) == wanted.as_ref().map(|(key, _)| *key) {
            return;
        }
        *self = Self::new(&self.changed, self.renewal);
        if let Some((key, objects)) = wanted {
            self.start(key, objects.renewed_every(self.renewal).watch());
        }
    }

    fn start(&mut self, key: &str, events: impl Stream<Item = Result<Event<T>, ApiError>> + Send + 'static) {
        let sender;
        (sender, self.state) = watch::channel(State::Listing);
        self.task = Some((key.to_owned(), tokio::spawn(reflect(events, sender, self.changed.clone()))));
    }

    /// `None` unless the watch works.
    pub fn objects(&self) -> Option<Vec<T>> {
        match &*self.state.borrow() {
            State::Synced(objects) => Some(objects.values().cloned().collect()),
            State::Listing | State::Broken => None,
        }
    }

    /// Whether the watch has shown anything, or has broken, since this was last asked.
    pub fn has_moved(&mut self) -> bool {
        self.state.borrow_and_update().has_changed()
    }

    /// Like [`Self::has_moved`], but not for what we have `seen` already, such as the echo of our own writes.
    pub fn shows_change<'a>(&mut self, seen: impl IntoIterator<Item = &'a T>, alike: impl Fn(&T, &T) -> bool) -> bool {
        let state = self.state.borrow_and_update();
        let State::Synced(objects) = &*state else { return state.has_changed() };
        let is_known =
            |seen: &&T| objects.get(&seen.id().uid).is_some_and(|it| it.id().precedes(seen.id()) || alike(it, seen));
        let seen = Vec::from_iter(seen);
        state.has_changed() && (seen.len() != objects.len() || !seen.iter().all(is_known))
    }
}

impl<T> Drop for Reflector<T> {
    fn drop(&mut self) {
        if let Some((_, task)) = &self.task {
            task.abort();
        }
    }
}

async fn reflect<T: View>(
    events: impl Stream<Item = Result<Event<T>, ApiError>>,
    state: watch::Sender<State<T>>,
    changed: Arc<Notify>,
) {
    let mut events = std::pin::pin!(events);
    let mut listed = BTreeMap::new();
    while let Some(event) = events.next().await {
        let moved = state.send_if_modified(|state| {
            match (event, &mut *state) {
                (Ok(Event::Init), _) => {
                    listed.clear();
                    return false;
                }
                (Ok(Event::InitApply(object)), _) => {
                    listed.insert(object.id().uid.clone(), object);
                    return false;
                }
                (Ok(Event::InitDone), _) => *state = State::Synced(std::mem::take(&mut listed)),
                (Ok(Event::Apply(object)), State::Synced(all)) => drop(all.insert(object.id().uid.clone(), object)),
                (Ok(Event::Delete(object)), State::Synced(all)) => drop(all.remove(&object.id().uid)),
                // A compacted watch is routine, and the list that follows shows any change.
                (Err(ApiError { code: Some(410), .. }), _) | (Ok(_), _) | (Err(_), State::Broken) => return false,
                // One read finds out what is wrong, and reports it.
                (Err(_), _) => *state = State::Broken,
            }
            true
        });
        if moved {
            changed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {

    use bootc_model::{node::Node, object::Id};

    use super::*;

    fn node(version: u32, skip: bool) -> Node {
        Node { id: Id { name: "n1".into(), uid: "uid".into(), version: version.to_string() }, skip, ..Node::default() }
    }

    #[tokio::test]
    async fn only_what_we_have_not_seen_is_change() {
        let seen = node(5, false);
        let broken = || Err(ApiError::other("watch", "refused"));
        for (case, last, changes) in [
            ("the echo of our write", Ok(Event::Apply(node(5, false))), false),
            ("the echo of the write before", Ok(Event::Apply(node(4, true))), false),
            ("a change that does not matter", Ok(Event::Apply(node(6, false))), false),
            ("a change", Ok(Event::Apply(node(6, true))), true),
            ("a deletion", Ok(Event::Delete(node(6, false))), true),
            ("an empty list", Ok(Event::InitDone), true),
            ("a fault", broken(), true),
        ] {
            let changed = Arc::default();
            let mut reflector = Reflector::new(&changed, Duration::MAX);
            let list = [Event::Init, Event::InitApply(node(3, false)), Event::InitDone].map(Ok);
            reflector
                .start("", futures::stream::iter(list.into_iter().chain([last])).chain(futures::stream::pending()));
            changed.notified().await;
            let mut ask = || reflector.shows_change([&seen], |shown, seen| shown.skip == seen.skip);
            assert_eq!([ask(), ask()], [changes, false], "{case}");
        }
    }
}
