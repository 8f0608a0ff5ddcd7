//! The API server: unique names, preconditions, and a stream of changes.

use std::{collections::BTreeMap, sync::Arc};

use bootc_coordinator_rules::{Cache, World};
use bootc_model::{
    agent_pod::AgentPod,
    claim::Claim,
    entry::Entry,
    names,
    node::Node,
    object::{Id, View},
    owned::Field,
    pool::Pool,
    secret::Secret,
    slot::{Slot, SlotChange},
    stored::Stored,
    targets::TargetsConfigMap,
    watch::Event,
};
use jiff::Timestamp;
use serde_json::Value;

use crate::cluster::Unhashed;

/// A conflict, a name that is taken, an object that is gone, or an answer that was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refused;

pub trait Object: View {
    fn id_mut(&mut self) -> &mut Id;
    fn store(api: &Api) -> &BTreeMap<String, Arc<Self>>;
    fn store_mut(api: &mut Api) -> &mut BTreeMap<String, Arc<Self>>;
    fn erase(object: Arc<Self>) -> AnyObject;
}

#[derive(Clone, Hash)]
pub struct Change {
    pub object: AnyObject,
    pub deleted: bool,
}

/// Each kind's field has the same name here and in the coordinator's `World`.
macro_rules! kinds {
    ($($kind:ident: $field:ident of $object:ty,)*) => {
        #[derive(Clone, Default, Hash)]
        pub struct Api {
            $(pub $field: BTreeMap<String, Arc<$object>>,)*
            revision: Unhashed<u32>,
            /// Those that nobody has been told of yet.
            pub changes: Vec<Change>,
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Kind { $($kind,)* }

        #[derive(Clone, Hash)]
        pub enum AnyObject { $($kind(Arc<$object>),)* }

        $(impl Object for $object {
            fn id_mut(&mut self) -> &mut Id { &mut self.id }
            fn store(api: &Api) -> &BTreeMap<String, Arc<Self>> { &api.$field }
            fn store_mut(api: &mut Api) -> &mut BTreeMap<String, Arc<Self>> { &mut api.$field }
            fn erase(object: Arc<Self>) -> AnyObject { AnyObject::$kind(object) }
        })*

        impl Change {
            pub fn kind(&self) -> Kind {
                match &self.object { $(AnyObject::$kind(_) => Kind::$kind,)* }
            }

            pub fn deliver(self, world: &mut World) {
                match self.object { $(AnyObject::$kind(object) => deliver(&mut world.$field, object, self.deleted),)* }
            }
        }

        impl Api {
            /// What a coordinator knows once it has listed everything.
            pub fn list_into(&self, world: &mut World) {
                $(world.$field.replace(self.list());)*
            }

            pub fn versions(&self) -> impl Iterator<Item = &str> {
                std::iter::empty()$(.chain(self.$field.values().map(|object| object.id.version.as_str())))*
            }
        }

        pub fn hash_cache(world: &World, kind: Kind, state: &mut impl std::hash::Hasher) {
            match kind { $(Kind::$kind => std::hash::Hash::hash(&world.$field, state),)* }
        }
    };
}

kinds! {
    Nodes: nodes of Node,
    Claims: claims of Claim,
    Slots: slots of Slot,
    Pools: pools of Pool,
    Targets: targets of TargetsConfigMap,
    AgentPods: agents of AgentPod,
    Secrets: copies of Secret,
}

fn deliver<T: View>(cache: &mut Cache<T>, object: Arc<T>, deleted: bool) {
    let object = Arc::unwrap_or_clone(object);
    cache.apply(if deleted { Event::Delete(object) } else { Event::Apply(object) });
}

/// Whether these bytes are a resourceVersion. No other string in the cluster has this shape.
pub fn is_version(bytes: &[u8]) -> bool {
    bytes.len() == 11 && bytes.starts_with(b"9") && bytes.iter().all(u8::is_ascii_digit)
}

pub fn id(name: &str, uid: &str) -> Id {
    Id { name: name.to_owned(), uid: uid.to_owned(), version: String::new() }
}

impl Api {
    pub fn get<T: Object>(&self, name: &str) -> Option<&Arc<T>> {
        T::store(self).get(name)
    }

    pub fn list<T: Object>(&self) -> Vec<T> {
        T::store(self).values().map(|object| T::clone(object)).collect()
    }

    pub fn create<T: Object>(&mut self, object: T) -> Result<Arc<T>, Refused> {
        if self.get::<T>(&object.id().name).is_some() { Err(Refused) } else { Ok(self.store(object)) }
    }

    /// Changes exactly the version `id`.
    pub fn patch<T: Object>(&mut self, id: &Id, change: impl FnOnce(&mut T)) -> Result<Arc<T>, Refused> {
        let before = self.get::<T>(&id.name).filter(|object| object.id() == id).ok_or(Refused)?.clone();
        let mut object = T::clone(&before);
        change(&mut object);
        Ok(if object == *before { before } else { self.store(object) })
    }

    /// Changes whichever version there is, as people and kubelets do.
    pub fn edit<T: Object>(&mut self, name: &str, change: impl FnOnce(&mut T)) {
        if let Some(id) = self.get::<T>(name).map(|object| object.id().clone()) {
            self.patch(&id, change).ok();
        }
    }

    pub fn delete<T: Object>(&mut self, id: &Id) -> Result<(), Refused> {
        self.get::<T>(&id.name).filter(|object| object.id() == id).ok_or(Refused)?;
        self.remove::<T>(&id.name);
        Ok(())
    }

    pub fn remove<T: Object>(&mut self, name: &str) {
        let gone = T::store_mut(self).remove(name);
        self.changes.extend(gone.map(|object| Change { object: T::erase(object), deleted: true }));
    }

    fn store<T: Object>(&mut self, mut object: T) -> Arc<T> {
        self.revision.0 += 1;
        object.id_mut().version = format!("9{:010}", self.revision.0);
        let object = Arc::new(object);
        T::store_mut(self).insert(object.id().name.clone(), object.clone());
        self.changes.push(Change { object: T::erase(object.clone()), deleted: false });
        object
    }

    pub fn change_slot(&mut self, id: &Id, change: SlotChange, now: Timestamp) -> Result<Arc<Slot>, Refused> {
        self.patch(id, |slot: &mut Slot| match change {
            SlotChange::Renew => slot.renewed = Some(now),
            SlotChange::NoteWorkloads(all) => (slot.workloads, slot.renewed) = (all, Some(now)),
            SlotChange::Fence => (slot.fenced, slot.renewed) = (true, Some(now)),
            SlotChange::Retarget(image) => {
                (slot.image, slot.fenced, slot.excused, slot.renewed) = (Some(image), false, None, Some(now));
            }
            SlotChange::Finish(outcome) => slot.outcome = Some(outcome),
            SlotChange::Excuse(why) => slot.excused = why,
        })
    }

    pub fn patch_claim(&mut self, id: &Id, patch: &Value) -> Result<Arc<Claim>, Refused> {
        let annotations = &patch["metadata"]["annotations"];
        self.patch(id, |claim: &mut Claim| {
            claim.record = Stored::parse(annotations[names::CLAIM_RECORD].as_str());
            for (field, key) in [
                (Field::DoNotDisrupt, "karpenter.sh/do-not-disrupt"),
                (Field::DoNotRepair, "karpenter.sh/do-not-repair"),
            ] {
                if let Some(value) = annotations.get(key) {
                    claim.fields.set(field, value.as_str().map(str::to_owned));
                }
            }
        })
    }

    pub fn slots_of<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Slot> {
        self.slots.values().map(AsRef::as_ref).filter(|slot| slot.node_uid == node.id.uid)
    }

    pub fn claim_of(&self, node: &Node) -> Option<&Claim> {
        self.claims.get(&node.claim.as_ref()?.name).map(AsRef::as_ref)
    }

    /// What the published targets say of a pool.
    pub fn entry(&self, pool: &str) -> Option<&Entry> {
        self.targets.get(names::TARGETS_CONFIG_MAP)?.targets.present()?.pool(pool)
    }
}
