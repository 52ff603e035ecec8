//! What a delta feed's server sends: `feed.json` and its signature.

use bloomgate::catalog::publish::{Manifest, Signature};

pub fn check(input: &[u8]) {
    _ = Signature::parse(input);
    let Ok(manifest) = Manifest::parse(input) else { return };
    assert_eq!(Manifest::parse(&manifest.to_json()).unwrap(), manifest);
    for name in manifest.file_names() {
        assert!(
            !name.starts_with('.') && !name.contains(['/', '\\', ':', '?', '#', '%']),
            "{name}"
        );
    }
    for start in manifest.changes.iter().map(|step| step.from).chain([manifest.base.serial]) {
        let Some(steps) = manifest.steps_from(start) else { continue };
        let end = steps.iter().try_fold(start, |at, step| (step.from == at).then_some(step.to));
        assert_eq!(end, Some(manifest.serial));
    }
}
