//! The images that exist, each known by the digit that its digest repeats.

use bootc_model::image::{Digest, PinnedImage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Image {
    /// What every machine is installed from.
    A,
    B,
    C,
    D,
    NoBoot,
    /// systemd runs, but neither the kubelet nor the agent.
    NoKubelet,
    NeverReady,
    UnitFails,
    FinalizeFails,
    /// The node is Ready, and its workload is not.
    CrashesPods,
}

impl Image {
    pub const GOOD: [Self; 4] = [Self::A, Self::B, Self::C, Self::D];
    pub const BAD: [Self; 6] =
        [Self::NoBoot, Self::NoKubelet, Self::NeverReady, Self::UnitFails, Self::FinalizeFails, Self::CrashesPods];

    pub fn of(digest: &Digest) -> Self {
        Self::all().find(|image| image.pinned().digest == *digest).expect("no other digest is ever published")
    }

    pub fn pinned(self) -> &'static PinnedImage {
        static PINNED: std::sync::LazyLock<Vec<PinnedImage>> = std::sync::LazyLock::new(|| {
            let pinned = |image: Image| format!("r.example/os@sha256:{}", image.digit().repeat(64)).parse();
            Image::all().map(|image| pinned(image).expect("a valid reference")).collect()
        });
        &PINNED[self as usize]
    }

    pub fn digest(self) -> &'static Digest {
        &self.pinned().digest
    }

    pub fn is_bad(self) -> bool {
        Self::BAD.contains(&self)
    }

    /// Whether its node can tell by itself that it is bad.
    pub fn fails_verification(self) -> bool {
        self.is_bad() && self != Self::CrashesPods
    }

    pub fn runs_pods(self) -> bool {
        !matches!(self, Self::NoBoot | Self::NoKubelet)
    }

    /// `text` with each image's name in place of its reference or digest.
    pub fn abbreviate(text: String) -> String {
        Self::all().fold(text, |text, image| {
            let name = format!("{image:?}");
            text.replace(&image.pinned().to_string(), &name).replace(&image.digest().to_string(), &name)
        })
    }

    fn all() -> impl Iterator<Item = Self> {
        Self::GOOD.into_iter().chain(Self::BAD)
    }

    fn digit(self) -> String {
        (self as u8).to_string()
    }
}
