//! Loading the lists and live entries for one command, with or without a daemon.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::output;
use crate::catalog::Catalog;
use crate::config::{DEFAULT_CONFIG, Settings};
use crate::engine::{List, ListSet, SiteRules, Step};
use crate::live::{Filter, View};
use crate::mail::{Fact, Mail};
use crate::verdict::one_line;

/// Tells of anything that is left out. If `facts` are given, the catalog can answer for those
/// alone, and opens much sooner.
pub fn open_catalog(settings: Settings, facts: Option<&[Fact]>) -> Result<Arc<Catalog>> {
    let is_set_up = !settings.lists.is_empty() || settings.file.is_some();
    let catalog = Catalog::open(settings, &output::progress_bar())?;
    anyhow::ensure!(
        load_live(&catalog, facts)? || is_set_up,
        "there are no lists; name one with --list FILE, or write {DEFAULT_CONFIG} with `bloomgate init`"
    );
    if !is_set_up {
        eprintln!(
            "bloomgate: only live entries count here; give the same --list or --config as the daemon has"
        );
    }
    for list in catalog.status().lists {
        list.skipped.messages().for_each(|message| eprintln!("bloomgate: skipped {message}"));
        if let Some(trouble) = list.error.as_ref().and_then(|_| list.trouble()) {
            eprintln!("bloomgate: {}", one_line(&trouble));
        } else if list.loaded_at.is_none() {
            eprintln!(
                "bloomgate: feed {} is left out: the daemon has not fetched it yet",
                list.name
            );
        }
    }
    Ok(catalog)
}

/// Tells whether there are any live entries.
pub fn load_live(catalog: &Catalog, facts: Option<&[Fact]>) -> Result<bool> {
    let settings = catalog.settings();
    let view = stored_live(&settings.state_dir)?;
    let is_awaited = warn_if_awaited(&settings, view.as_ref());
    let Some(view) = view else { return Ok(false) };
    // Any entry of `ann-marie@` tells that it is a mailbox of its own.
    let needs_all = settings.site.recipients.delimiter.contains(|sign| sign != '+');
    let memtable = match facts.filter(|_| !needs_all) {
        Some(facts) => view.memtable_for(keys_of(facts)),
        None => view.memtable(false),
    };
    let memtable = memtable.awaited(is_awaited);
    catalog.set_live(List::new(settings.live.rules(), Arc::new(memtable), None)?);
    Ok(!view.page(&Filter::default(), 1)?.entries.is_empty())
}

/// Tells whether this node has yet to get its fleet's entries.
pub fn warn_if_awaited(settings: &Settings, view: Option<&View>) -> bool {
    let is_awaited = settings.live_options().fleet.is_some() && !view.is_some_and(View::has_synced);
    if is_awaited {
        eprintln!(
            "bloomgate: this node has never had the fleet's live entries, so they are left out"
        );
    }
    is_awaited
}

/// A trace shows every key that is looked up, whatever the lists hold.
fn keys_of(facts: &[Fact]) -> impl Iterator<Item = String> {
    let no_lists = ListSet::new(SiteRules::default(), Vec::new(), false);
    let (_, steps) = no_lists.trace(&Mail::of(facts), None);
    steps.into_iter().filter_map(|step| match step {
        Step::Key { key, .. } => Some(key),
        _ => None,
    })
}

/// The store as it is now, whether or not a daemon is running. Nothing if there is none.
pub fn stored_live(state_dir: &Path) -> Result<Option<View>> {
    let view = View::open(state_dir)?;
    view.iter().flat_map(|view| &view.repair).for_each(|repair| eprintln!("bloomgate: {repair}"));
    Ok(view)
}
