//! No text from outside makes a parser panic, and what parses is safe to pass on.

use bootc_model::{
    image::{ImageRef, PinnedImage},
    record::Record,
    stored::Stored,
    targets::Targets,
    text::one_line,
    time::parse_go_duration,
};
use proptest::{prelude::*, test_runner::RngSeed};

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_ref_that_parses_is_one_plain_word_that_reads_back(text in r"[a-c.\-]{1,4}[.:][a-c1]{1,2}/[a-c/_. $;é]{1,3}(:[a-cA $%]{0,3})?") {
        if let Ok(image) = text.parse::<ImageRef>() {
            let pinned = image.pinned_to(format!("sha256:{}", "a".repeat(64)).parse().unwrap());
            let word = pinned.to_string();
            prop_assert!(!word.starts_with('-') && word.chars().all(|c| c.is_ascii_alphanumeric() || "./:@_-".contains(c)), "{word}");
            prop_assert_eq!(word.parse::<PinnedImage>(), Ok(pinned));
        }
    }

    #[test]
    fn a_go_duration_is_the_sum_of_its_parts(hours in 0..10_000_u64, minutes in 0..100_u64, seconds in 0..100_u64) {
        let parsed = parse_go_duration(&format!("{hours}h{minutes}m{seconds}s"));
        prop_assert_eq!(parsed.map(|duration| duration.as_secs()), Some(hours * 3600 + minutes * 60 + seconds));
    }

    #[test]
    fn noise_is_refused(text in r"\PC{0,20}[^a-z0-9µμ\s]", limit in 1..30_usize) {
        prop_assert!((text.clone() + "!").parse::<ImageRef>().is_err() && parse_go_duration(&text).is_none());
        prop_assert!(matches!(Stored::<Record>::parse(Some(&text)), Stored::Unreadable(_)));
        prop_assert!(matches!(Stored::<Targets>::parse(Some(&text)), Stored::Unreadable(_)));
        let line = one_line(&text, limit);
        prop_assert!(line.chars().count() <= limit && !line.contains(bootc_model::text::is_deceptive));
    }
}
