//! Checks for live entries that match far more mail than anybody can have meant.

use crate::cli::entries;
use crate::cli::setup::stored_live;
use crate::config::Settings;
use crate::daemon::doctor::{Level, Report};
use crate::daemon::live::{Danger, is_acknowledged};
use crate::explain::shell_word;
use crate::live::Filter;

const DANGERS_SHOWN: usize = 10;

pub fn check(settings: &Settings, report: &mut Report) -> anyhow::Result<()> {
    let mut dangerous = Vec::new();
    entries::for_each(stored_live(&settings.state_dir)?.as_ref(), Filter::default(), |one| {
        let danger = one.parsed().ok().and_then(|entry| Danger::of(&entry, &settings.guard));
        dangerous.extend(danger.map(|danger| (danger, one.clone())));
        Ok(())
    })?;
    dangerous.sort_by_key(|(_, one)| is_acknowledged(one));
    for (danger, one) in dangerous.iter().take(DANGERS_SHOWN) {
        let finding = format!("the live entry `{}`, by {}, would {danger}", one.entry, one.by);
        let remove = format!("run: bloomgate remove {}", shell_word(&one.entry));
        match is_acknowledged(one) {
            true => report.add(Level::Note, format!("{finding}; it was forced"), remove),
            false => report.problem(finding, format!("add it again with --force, or {remove}")),
        }
    }
    if dangerous.len() > DANGERS_SHOWN {
        report.note("more live entries are dangerous; `bloomgate lint --all` shows them");
    }
    Ok(())
}
