//! Reading, watching and writing objects, with a deadline on every call and a precondition on every change.

use std::{borrow::Cow, time::Duration};

use bootc_daemon::Backoff;
use bootc_model::{
    object::{Id, View},
    watch::Event,
};
use futures::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
    runtime::watcher,
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{ApiError, call, error::CALL_TIMEOUT};

/// The client library allows no longer.
const LONGEST_WATCH: Duration = Duration::from_secs(290);

/// A [`View`] in the shape that kube's client asks for.
#[derive(Clone, Debug)]
struct Wire<T> {
    meta: ObjectMeta,
    view: T,
}

impl<'de, T: View> Deserialize<'de> for Wire<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let view = T::deserialize(deserializer)?;
        let meta = ObjectMeta { resource_version: Some(view.id().version.clone()), ..ObjectMeta::default() };
        Ok(Self { meta, view })
    }
}

impl<T: View> Resource for Wire<T> {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        T::PLURAL.into()
    }
    fn group((): &()) -> Cow<'_, str> {
        T::GROUP.into()
    }
    fn version((): &()) -> Cow<'_, str> {
        T::VERSION.into()
    }
    fn plural((): &()) -> Cow<'_, str> {
        T::PLURAL.into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

/// A selection of the objects of one kind.
#[derive(Clone)]
pub struct Objects<T> {
    api: Api<Wire<T>>,
    selection: watcher::Config,
}

impl<T: View> Objects<T> {
    pub fn all(client: &Client) -> Self {
        Self::of(Api::all(client.clone()))
    }

    pub fn within(client: &Client, namespace: &str) -> Self {
        Self::of(Api::namespaced(client.clone(), namespace))
    }

    fn of(api: Api<Wire<T>>) -> Self {
        // A page is in memory whole before it is trimmed, so pages are small.
        Self { api, selection: watcher::Config::default().page_size(100) }.renewed_every(LONGEST_WATCH)
    }

    pub fn named(self, name: &str) -> Self {
        self.with_fields(&format!("metadata.name={name}"))
    }

    pub fn with_fields(self, selector: &str) -> Self {
        Self { selection: self.selection.fields(selector), ..self }
    }

    pub fn with_labels(self, selector: &str) -> Self {
        Self { selection: self.selection.labels(selector), ..self }
    }

    pub fn in_pages_of(self, size: u32) -> Self {
        Self { selection: self.selection.page_size(size), ..self }
    }

    /// A watch is renewed this often, which is also how long one that has gone silent goes unnoticed.
    pub fn renewed_every(self, period: Duration) -> Self {
        let seconds = period.clamp(Duration::from_secs(1), LONGEST_WATCH).as_secs() as u32;
        Self { selection: self.selection.timeout(seconds), ..self }
    }

    /// Has lists, a watch's first included, come from the API server's cache, which has an index of pods by node.
    /// They may be stale, and come in one page: kube would not ask the cache for several.
    pub fn cached(self) -> Self {
        Self { selection: watcher::Config { page_size: None, ..self.selection.any_semantic() }, ..self }
    }

    /// `None` only if the server says that this very object does not exist. A
    /// 404 from a proxy, or for a kind that is not served, is an error.
    pub async fn get(&self, name: &str) -> Result<Option<T>, ApiError> {
        let request = async {
            match self.api.get(name).await {
                Ok(wire) => Ok(Some(wire.view)),
                Err(kube::Error::Api(status))
                    if status.code == 404 && status.details.as_ref().is_some_and(|details| details.name == name) =>
                {
                    Ok(None)
                }
                Err(error) => Err(error),
            }
        };
        call(format!("read {}/{name}", T::PLURAL), request).await
    }

    /// A list of the selection, which is consistent unless that is [`Self::cached`].
    pub async fn list(&self) -> Result<Vec<T>, ApiError> {
        self.list_where(|_| true).await
    }

    /// The same, for what no selector can say. The others are dropped page by page.
    pub async fn list_where(&self, keep: impl Fn(&T) -> bool) -> Result<Vec<T>, ApiError> {
        let mut params = ListParams {
            label_selector: self.selection.label_selector.clone(),
            field_selector: self.selection.field_selector.clone(),
            limit: self.selection.page_size,
            ..ListParams::default()
        };
        if self.selection.list_semantic == watcher::ListSemantic::Any {
            params = params.match_any();
        }
        let mut views = Vec::new();
        loop {
            let page = call(format!("list {}", T::PLURAL), self.api.list(&params)).await;
            let page = page.map_err(|error| ApiError { listed: Some(T::PLURAL), ..error })?;
            views.extend(page.items.into_iter().map(|wire| wire.view).filter(&keep));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(views);
            }
        }
    }

    pub async fn create(&self, object: &Value) -> Result<T, ApiError> {
        let request = async {
            let request =
                Request::new(self.api.resource_url()).create(&PostParams::default(), object.to_string().into_bytes());
            self.api.clone().into_client().request(request.map_err(kube::Error::BuildRequest)?).await
        };
        call(format!("create one of the {}", T::PLURAL), request).await
    }

    /// Merges `patch` into exactly the version `id`; it can never re-create a deleted object.
    pub async fn patch(&self, id: &Id, patch: Value) -> Result<T, ApiError> {
        let (params, patch) = (PatchParams::default(), guarded(id, patch));
        let request = self.api.patch(&id.name, &params, &patch);
        Ok(call(format!("change {}/{}", T::PLURAL, id.name), request).await?.view)
    }

    /// For a change that was not decided on the object's content.
    pub async fn patch_any_version(&self, id: &Id, patch: Value) -> Result<T, ApiError> {
        self.patch(&Id { version: String::new(), ..id.clone() }, patch).await
    }

    pub async fn patch_status(&self, id: &Id, status: Value) -> Result<T, ApiError> {
        let (params, patch) = (PatchParams::default(), guarded(id, json!({"status": status})));
        let request = self.api.patch_status(&id.name, &params, &patch);
        Ok(call(format!("write the status of {}/{}", T::PLURAL, id.name), request).await?.view)
    }

    pub async fn delete(&self, id: &Id) -> Result<(), ApiError> {
        let preconditions = Preconditions { uid: Some(id.uid.clone()), resource_version: Some(id.version.clone()) };
        let params = DeleteParams::default().preconditions(preconditions);
        call(format!("delete {}/{}", T::PLURAL, id.name), self.api.delete(&id.name, &params)).await.map(drop)
    }

    /// Watches the selection for ever. After an error it backs off and lists
    /// again, so `InitDone` also tells that the watch works once more. Nothing
    /// is read ahead: a list begins only after its `Init` has been taken.
    pub fn watch(&self) -> impl Stream<Item = Result<Event<T>, ApiError>> + Send + use<T> {
        let start = |objects: &Self| {
            // It varies, so that agents that began together do not renew together for ever.
            let timeout = objects.selection.timeout.map(|seconds| rand::random_range(seconds - seconds / 5..=seconds));
            let events =
                watcher::watcher(objects.api.clone(), watcher::Config { timeout, ..objects.selection.clone() });
            with_list_deadline(
                events.map(|event| event.map(unwrap_event).map_err(watch_error::<T>)).boxed(),
                CALL_TIMEOUT,
            )
            .boxed()
        };
        let state = (self.clone(), Some(start(self)), Backoff::default());
        futures::stream::unfold(state, move |(objects, events, mut backoff)| async move {
            let mut events = match events {
                Some(events) => events,
                None => {
                    backoff.wait().await;
                    start(&objects)
                }
            };
            let event = events.next().await?;
            let events = event.is_ok().then_some(events);
            Some((event, (objects, events, backoff)))
        })
    }
}

/// kube's watcher would wait for ever for a page of its list.
fn with_list_deadline<T: View>(
    events: impl Stream<Item = Result<Event<T>, ApiError>> + Unpin,
    deadline: Duration,
) -> impl Stream<Item = Result<Event<T>, ApiError>> {
    futures::stream::unfold((events, false), move |(mut events, listing)| async move {
        let event = if listing {
            let next = tokio::time::timeout(deadline, events.next()).await;
            next.unwrap_or_else(|_| Some(Err(ApiError::unanswered(format!("list {}", T::PLURAL)))))?
        } else {
            events.next().await?
        };
        let listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
        Some((event, (events, listing)))
    })
}

fn guarded(id: &Id, mut patch: Value) -> Patch<Value> {
    patch["metadata"]["uid"] = json!(id.uid);
    if !id.version.is_empty() {
        patch["metadata"]["resourceVersion"] = json!(id.version);
    }
    Patch::Merge(patch)
}

fn unwrap_event<T>(event: watcher::Event<Wire<T>>) -> Event<T> {
    match event {
        watcher::Event::Apply(wire) => Event::Apply(wire.view),
        watcher::Event::Delete(wire) => Event::Delete(wire.view),
        watcher::Event::Init => Event::Init,
        watcher::Event::InitApply(wire) => Event::InitApply(wire.view),
        watcher::Event::InitDone => Event::InitDone,
    }
}

fn watch_error<T: View>(error: watcher::Error) -> ApiError {
    let action = format!("watch {}", T::PLURAL);
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => ApiError::new(action, &error),
        watcher::Error::WatchError(status) => ApiError::new(action, &kube::Error::Api(status)),
        error @ watcher::Error::NoResourceVersion => ApiError::other(&action, &error.to_string()),
    }
}

#[cfg(test)]
mod tests {

    use bootc_model::{secret::Secret, watch::Event};

    use super::*;

    #[tokio::test]
    async fn only_a_cached_selection_asks_the_servers_cache() {
        let (asked, queries) = std::sync::mpsc::channel();
        let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            asked.send(request.uri().to_string()).unwrap();
            let list = br#"{"metadata": {"resourceVersion": "1"}, "items": []}"#.to_vec();
            std::future::ready(http::Response::builder().body(kube::client::Body::from(list)))
        });
        let secrets = Objects::<Secret>::all(&Client::new(server, "default"));
        for (objects, cached) in [(secrets.clone(), false), (secrets.cached(), true)] {
            objects.list().await.unwrap();
            objects.watch().take(2).count().await;
            assert_eq!(Vec::from_iter(queries.try_iter().map(|uri| uri.contains("resourceVersion=0"))), [cached; 2]);
        }
    }

    #[test]
    fn only_a_list_has_a_deadline() {
        let deadline = Duration::from_millis(1);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        for (events, fails) in [(vec![Event::<Secret>::Init], true), (vec![Event::Init, Event::InitDone], false)] {
            let shown = events.len();
            let events = futures::stream::iter(events).map(Ok).chain(futures::stream::pending());
            let mut rest = Box::pin(with_list_deadline(events, deadline).skip(shown));
            let next = runtime.block_on(async { tokio::time::timeout(20 * deadline, rest.next()).await });
            assert_eq!(matches!(next, Ok(Some(Err(_)))), fails);
        }
    }
}
