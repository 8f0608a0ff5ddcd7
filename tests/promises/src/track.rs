//! The successive states of one thing, and what a reader could have seen of them.

use jiff::{SignedDuration, Timestamp};

use crate::{Actor, TOLERANCE};

/// A point in a history. `step` gives the order; `at` never runs against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub step: usize,
    pub at: Timestamp,
}

impl Moment {
    /// Whether `earlier` lies more than `span` before this moment.
    pub fn is_beyond(self, earlier: Moment, span: SignedDuration) -> bool {
        self.at.duration_since(earlier.at) > span
    }
}

/// One write: the state that it left, or `None` for a deletion.
pub struct Version<T> {
    pub when: Moment,
    pub by: Actor,
    pub state: Option<T>,
}

/// One write, with the state that it replaced.
pub struct Change<'a, T> {
    pub when: Moment,
    pub by: Actor,
    pub before: Option<&'a T>,
    pub after: Option<&'a T>,
}

/// Everything that bore one name. Between two objects of that name lies a deletion.
pub struct Track<T> {
    versions: Vec<Version<T>>,
}

impl<T> Default for Track<T> {
    fn default() -> Self {
        Self { versions: Vec::new() }
    }
}

impl<T> Track<T> {
    pub fn push(&mut self, when: Moment, by: Actor, state: Option<T>) {
        self.versions.push(Version { when, by, state });
    }

    /// The writes up to and including the one at `now`.
    pub fn until(&self, now: Moment) -> &[Version<T>] {
        &self.versions[..self.versions.partition_point(|v| v.when.step <= now.step)]
    }

    pub fn at(&self, now: Moment) -> Option<&T> {
        self.until(now).last()?.state.as_ref()
    }

    /// The newest state, even if it has been deleted since.
    pub fn last_known(&self, now: Moment) -> Option<&T> {
        self.until(now).iter().rev().find_map(|v| v.state.as_ref())
    }

    pub fn changes(&self) -> impl DoubleEndedIterator<Item = Change<'_, T>> {
        self.versions.iter().enumerate().map(|(i, version)| Change {
            when: version.when,
            by: version.by,
            before: self.versions[..i].last().and_then(|v| v.state.as_ref()),
            after: version.state.as_ref(),
        })
    }

    /// The writes that changed an existing object, with its states before and after.
    pub fn updates(&self) -> impl DoubleEndedIterator<Item = (Moment, Actor, &T, &T)> {
        self.changes().filter_map(|change| Some((change.when, change.by, change.before?, change.after?)))
    }

    /// The states of the last [`TOLERANCE`], newest first: what any reader may believe at `now`.
    pub fn recent(&self, now: Moment) -> Vec<Option<&T>> {
        self.back_from(now, |_| false)
    }

    /// Like [`Self::recent`], but `reader` knows at least its own last write.
    pub fn known_to(&self, reader: Actor, now: Moment) -> Vec<Option<&T>> {
        self.back_from(now, |version| version.by == reader)
    }

    /// Whether it existed and met `test` for all of the last [`TOLERANCE`].
    pub fn surely(&self, now: Moment, test: impl Fn(&T) -> bool) -> bool {
        self.recent(now).into_iter().all(|state| state.is_some_and(&test))
    }

    /// Whether it met `test` at some point of the last [`TOLERANCE`].
    pub fn possibly(&self, now: Moment, test: impl Fn(&T) -> bool) -> bool {
        self.recent(now).into_iter().flatten().any(test)
    }

    fn back_from(&self, now: Moment, known: impl Fn(&Version<T>) -> bool) -> Vec<Option<&T>> {
        let mut states = Vec::new();
        for version in self.until(now).iter().rev() {
            states.push(version.state.as_ref());
            if known(version) || now.is_beyond(version.when, TOLERANCE) {
                return states;
            }
        }
        states.push(None);
        states
    }
}
