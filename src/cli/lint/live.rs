//! The live entries, as one more list.

use std::sync::Arc;

use anyhow::Result;

use super::{Loaded, Records};
use crate::cli::entries;
use crate::compile::lint::{Finding, Kind, Line, Report};
use crate::config::{LIVE_LIST, Settings};
use crate::daemon::live::{Danger, is_acknowledged};
use crate::engine::List;
use crate::entry::{Conditions, Entry};
use crate::index::{Lookup, Record};
use crate::live::{Filter, MemTable, View};

const NO_RECIPIENT: &str = "its recipient has no domain, so it matches no mail; remove it, and add it with the whole address";

/// Notes what is wrong with each entry, and counts them. The list holds those that do not expire,
/// since another entry decides "always" only if it stays. Final ones do not rank as that list does.
pub fn load(
    view: &View,
    settings: &Settings,
    report: &Report,
    acknowledged: &Report,
) -> Result<(Loaded, u64)> {
    let (mut lasting, mut to_compare, mut count) = (Vec::new(), Vec::new(), 0);
    entries::for_each(Some(view), Filter::default(), |one| {
        // A later version on another node may have added it.
        let Ok(entry) = one.parsed() else { return Ok(()) };
        count += 1;
        if let Some((kind, cause)) = objection(&entry, settings) {
            let finding = Finding { at: Line::of(LIVE_LIST.into(), 0, &entry), other: None };
            (if is_acknowledged(one) { acknowledged } else { report }).add(kind, &cause, finding);
        }
        if one.expires.is_none() && !one.is_final {
            let record = || Record { entry: entry.clone(), source: 0, line: 0 };
            to_compare.extend((!is_acknowledged(one)).then(record));
            lasting.push(entry);
        }
        Ok(())
    })?;
    to_compare.sort_by_cached_key(|record| Lookup::of(&record.entry).map(|lookup| lookup.slot));
    let list = List::new(settings.live.rules(), Arc::new(MemTable::of(lasting)), None)?;
    Ok((Loaded { list, records: Records::Live(to_compare) }, count))
}

fn objection(entry: &Entry, settings: &Settings) -> Option<(Kind, String)> {
    if let Some(danger) = Danger::of(entry, &settings.guard) {
        let fix = "remove it, or add it again with --force if that is meant";
        return Some((Kind::Dangerous, format!("it would {danger}; {fix}")));
    }
    let recipient = Conditions::parse_recipient(entry.conditions.recipient.as_ref()?.as_str());
    recipient.is_err().then(|| (Kind::Doubtful, NO_RECIPIENT.into()))
}
