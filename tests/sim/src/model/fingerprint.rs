//! Telling states apart.

use std::hash::{BuildHasher, Hash, Hasher};

use crate::{api::is_version, cluster::Cluster};

/// Of a resourceVersion, only whether it is still current counts. Its number tells the order in
/// which unrelated writes landed, and would make every such order a state of its own.
pub fn of(cluster: &Cluster) -> u64 {
    let inner = ahash::RandomState::with_seeds(1, 2, 3, 4).build_hasher();
    let mut hasher = WithoutVersions { inner, current: cluster.api.versions().collect() };
    cluster.hash(&mut hasher);
    hasher.finish()
}

struct WithoutVersions<'a> {
    inner: ahash::AHasher,
    current: Vec<&'a str>,
}

impl Hasher for WithoutVersions<'_> {
    fn write(&mut self, bytes: &[u8]) {
        if is_version(bytes) {
            self.inner.write_u8(self.current.iter().any(|version| version.as_bytes() == bytes).into());
        } else {
            self.inner.write(bytes);
        }
    }

    fn write_u8(&mut self, value: u8) {
        self.inner.write_u8(value);
    }

    fn write_usize(&mut self, value: usize) {
        self.inner.write_usize(value);
    }

    fn finish(&self) -> u64 {
        self.inner.finish()
    }
}
