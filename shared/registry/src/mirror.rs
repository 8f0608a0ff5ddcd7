//! Looking a tag up somewhere other than where it points.

use std::str::FromStr;

use bootc_model::image::ImageRef;

/// Each side is a registry, or a registry with the start of a path.
#[derive(Clone, Debug)]
pub struct Mirror {
    from: String,
    to: String,
}

impl FromStr for Mirror {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_prefix = |prefix: &String| format!("{prefix}/os").parse::<ImageRef>().is_ok();
        let sides =
            text.split_once('=').map(|(from, to)| [from, to].map(|side| side.trim().trim_end_matches('/').to_owned()));
        let [from, to] = sides
            .filter(|sides| sides.iter().all(is_prefix))
            .ok_or("write it like `registry.example=mirror.example/cache`")?;
        Ok(Self { from, to })
    }
}

/// `image` at its most specific mirror, or as it is.
pub fn mirrored(image: &ImageRef, mirrors: &[Mirror]) -> ImageRef {
    let name = format!("{}/{}", image.registry, image.path);
    let matching = mirrors.iter().filter_map(|mirror| {
        let rest = name.strip_prefix(&mirror.from).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some((rest.len(), format!("{}{rest}", mirror.to)))
    });
    match matching.min().as_ref().and_then(|(_, name)| name.split_once('/')) {
        Some((registry, path)) => ImageRef { registry: registry.to_owned(), path: path.to_owned(), ..image.clone() },
        None => image.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_mirror_is_used() {
        let mirrors =
            ["r.example=m.example:5000/all", "r.example/team=t.example"].map(|mirror| mirror.parse().unwrap());
        for (image, looked_up) in [
            ("r.example/os:v1", "m.example:5000/all/os:v1"),
            ("r.example/team/os", "t.example/os"),
            ("r.example/teams/os", "m.example:5000/all/teams/os"),
            ("r.example.org/os", "r.example.org/os"),
        ] {
            assert_eq!(mirrored(&image.parse().unwrap(), &mirrors), looked_up.parse().unwrap());
        }
        assert!(["r.example", "r.example=https://m.example", "r=m"].iter().all(|bad| bad.parse::<Mirror>().is_err()));
    }
}
