//! Checks a requested change, and works out the rows that it writes.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use super::batch::WriteBatch;
use super::change::{Change, LiveEntry, MAX_CHANGE_ENTRIES, Tally, parse_entry_name};
use super::error::LiveError;
use super::row::{self, Listing, MAX_ENTRY_BYTES, PANEL_AUTHOR, Row};
use super::timestamp::Timestamp;
use crate::action::Action;
use crate::address::Key;
use crate::entry::{Effect, Entry, Target};
use crate::list::{parse_entries, parse_entry};
use crate::pattern;

const MAX_NOTE_BYTES: usize = 1024;
/// How many entries a temporary one can cover.
const MAX_COVERED: usize = 8;

/// Which stored entries a change replaces. They are removed unless the change adds them again.
#[derive(PartialEq)]
pub enum Replaces<'a> {
    /// Only the entries that the change names are touched.
    Nothing,
    /// The entries that control panels have made for this recipient. New entries that name no
    /// recipient get this one.
    Panel(Key<'a>),
    All,
}

/// What an entry keeps when it is added again with the same action.
#[derive(Clone, Copy, PartialEq)]
pub enum Keeps {
    Nothing,
    Final,
    FinalAndNote,
}

/// A change whose entries have been checked.
pub struct Plan<'a> {
    pub by: String,
    pub replaces: Replaces<'a>,
    pub keeps: Keeps,
    /// The requested rows, sorted, one for each key. They get their final stamp when they are
    /// written.
    requested: Vec<Row>,
    /// For a removal, a second key to try if the first has no entry. A text such as `shop*.example`
    /// names the stored entry that prints like that, or else the one that it means when typed.
    typed_keys: HashMap<String, String>,
    /// The keys that the change removes. An entry that it also adds is edited: the new one takes
    /// the place of the old, and does not cover it.
    removed_keys: HashSet<String>,
    /// How many additions came from an export and have expired since.
    expired: usize,
}

impl<'a> Plan<'a> {
    pub fn new(
        Change { by, add, remove }: Change,
        replaces: Replaces<'a>,
    ) -> Result<Self, LiveError> {
        if add.len() + remove.len() > MAX_CHANGE_ENTRIES {
            return Err(LiveError::TooMany { limit: MAX_CHANGE_ENTRIES });
        }
        check_note(&by)?;
        let (now, mut expired) = (Timestamp::now(), 0);
        let recipient =
            if let Replaces::Panel(recipient) = &replaces { Some(recipient) } else { None };
        let mut requested = Vec::with_capacity(add.len() + remove.len());
        // The sort is stable and the first row of a key stays, so the last addition wins.
        for wanted in add.into_iter().rev() {
            match layered_row(wanted, recipient, &by, now)? {
                Some(row) => requested.push(row),
                None => expired += 1,
            }
        }
        let (mut typed_keys, mut removed_keys) = (HashMap::new(), HashSet::new());
        let has_additions = !requested.is_empty();
        for text in remove {
            let printed = parse_entry_name(&text)?;
            let key = row::split(&printed, false).0;
            if let Ok([typed]) = parse_entries(&text).as_deref()
                && *typed != printed
            {
                typed_keys.insert(key.clone(), row::split(typed, false).0);
            }
            removed_keys.extend(has_additions.then(|| key.clone()));
            requested.push(Row::removal(key, &by, now));
        }
        requested.sort_by(|one, other| one.key.cmp(&other.key));
        requested.dedup_by(|later, first| later.key == first.key);
        Ok(Self {
            by,
            replaces,
            keeps: Keeps::Nothing,
            requested,
            typed_keys,
            removed_keys,
            expired,
        })
    }

    /// Writes the requested rows into the batch, and counts what they change.
    pub fn execute(&self, batch: &mut WriteBatch) -> Tally {
        let (now, mut tally) = (batch.now, Tally { expired: self.expired, ..Tally::default() });
        let mut legacy_rows = self.remove_replaced(batch, &mut tally);
        for new in &self.requested {
            let Some(new) = apply_erasures(batch, new) else {
                tally.forgotten += 1;
                continue;
            };
            let (mut new, old) = self.find_stored(batch, new);
            // Version 0.2 stored a panel's entry under the staff key.
            let legacy = legacy_rows.remove(&new.key);
            let mut in_force: Vec<_> =
                old.iter().chain(&legacy).filter_map(|it| it.clone().at(now)).collect();
            if let (Some(listing), Some(Row { listing: Some(old), .. })) =
                (&mut new.listing, in_force.first())
            {
                self.keep_from(old, listing, &new.key);
            }
            let can_cover = self.replaces == Replaces::Nothing && !new.is_learned();
            let below = in_force.first().filter(|_| can_cover);
            let is_covering = match below {
                Some(old) if is_renewal(&new, old) || self.removed_keys.contains(&new.key) => {
                    old.clone().uncovered().iter().for_each(|below| _ = cover(&mut new, below));
                    false
                }
                below => below.is_some_and(|old| cover(&mut new, old)),
            };
            match (&in_force[..], &new.listing) {
                ([], Some(_)) => tally.added += 1,
                ([_, ..], None) => {
                    tally.removed += 1;
                    if let Some(below) = in_force.swap_remove(0).uncovered() {
                        (new, tally.uncovered) = (below, tally.uncovered + 1);
                    }
                }
                ([old], Some(_)) if self.is_met_by(&new, old) => {
                    tally.unchanged += 1;
                    continue;
                }
                (_, Some(_)) if is_covering => {
                    (tally.added, tally.covered) = (tally.added + 1, tally.covered + 1);
                }
                (_, Some(_)) => tally.updated += 1,
                ([], None) => {
                    tally.absent += 1;
                    // An expired row is still removed, or it would come back if the clock was
                    // wrong.
                    if old.as_ref().is_none_or(|old| old.listing.is_none()) {
                        continue;
                    }
                }
            }
            if let Some(legacy) = legacy {
                batch.write(Row::removal(legacy.key.clone(), &self.by, now), Some(legacy));
            }
            batch.write(new, old);
        }
        tally
    }

    /// Gives an entry that is added again what it [`Keeps`] of the `old` one. An edit says itself
    /// whether the entry is final.
    fn keep_from(&self, old: &Listing, new: &mut Listing, key: &str) {
        if self.keeps == Keeps::Nothing || new.plain_action() != old.plain_action() {
            return;
        }
        if old.is_final() && !self.removed_keys.contains(key) {
            new.action.clone_from(&old.action);
        }
        if self.keeps == Keeps::FinalAndNote {
            // The new note is at most a line's remark, and the mark of a forced entry.
            new.note = match old.note.contains(&new.note) {
                true => old.note.clone(),
                false => format!("{} {}", old.note, new.note).trim_start().into(),
            };
        }
    }

    /// Chooses the key under which to write `new`, and returns it with the row that it replaces. A
    /// removal that finds no entry in force tries its typed key, and then the learned entries.
    fn find_stored(&self, batch: &mut WriteBatch, new: Row) -> (Row, Option<Row>) {
        let (now, is_removal) = (batch.now, new.listing.is_none());
        let is_in_force =
            |row: &Option<Row>| row.as_ref().is_some_and(|it| it.in_force(now).is_some());
        let (mut new, mut old) = choose_key(batch, new);
        if is_removal
            && !is_in_force(&old)
            && let Some(key) = self.typed_keys.get(&new.key)
        {
            (new, old) = choose_key(batch, Row { key: key.clone(), ..new });
        }
        if is_removal && !is_in_force(&old) {
            let key = row::learned_key(&new.key);
            let learned = batch.get(&key);
            if is_in_force(&learned) {
                (new.key, old) = (key, learned);
            }
        }
        (new, old)
    }

    /// Removes the entries in the plan's scope that it does not add again. Returns the rows that it
    /// does add again but that version 0.2 stored under a staff key, by their panel key.
    fn remove_replaced(&self, batch: &mut WriteBatch, tally: &mut Tally) -> HashMap<String, Row> {
        let (state, now, mut legacy_rows) = (batch.state.clone(), batch.now, HashMap::new());
        let rows: Box<dyn Iterator<Item = Row>> = match &self.replaces {
            Replaces::Nothing => return legacy_rows,
            Replaces::Panel(recipient) => {
                Box::new(state.rows_for(recipient.as_str()).filter(Row::is_from_panel))
            }
            Replaces::All => Box::new(state.rows_from("")),
        };
        for old in rows.filter(|old| old.listing.is_some()) {
            let key =
                row::panel_key(&old.key).filter(|_| old.is_from_panel() && !old.has_panel_key());
            let sought = key.as_ref().unwrap_or(&old.key);
            let new = self.requested.binary_search_by(|new| new.key.cmp(sought)).ok();
            if new.and_then(|new| apply_erasures(batch, &self.requested[new])).is_none() {
                tally.removed += usize::from(old.in_force(now).is_some());
                batch.write(Row::removal(old.key.clone(), &self.by, now), Some(old));
            } else if let Some(key) = key {
                legacy_rows.insert(key, old);
            }
        }
        legacy_rows
    }

    /// Whether the stored row already is as requested. Author and time count only in a restore.
    fn is_met_by(&self, new: &Row, old: &Row) -> bool {
        let compared = |(_, it): (_, &Listing)| (it.action.clone(), it.note.clone(), it.expires);
        match self.replaces {
            Replaces::All => new.layers().eq(old.layers()),
            _ => new.layers().map(compared).eq(old.layers().map(compared)),
        }
    }
}

/// Applies the erasures to a requested row. Returns `None` if it comes from a backup and its
/// address was forgotten since. A new entry for that address is dated after the erasure, whatever
/// the clocks say.
fn apply_erasures(batch: &WriteBatch, new: &Row) -> Option<Row> {
    let mut new = new.clone();
    let Some(listing) = &mut new.listing else { return Some(new) };
    if let Some(erased) =
        batch.erasures.erased_since(&new.key, new.stamp).filter(|_| listing.added == new.stamp)
    {
        listing.added = erased.next();
    }
    new.stamp = new.stamp.max(listing.added);
    batch.erasures.censor(new)
}

/// Whether an author merely gives their own temporary entry a new expiry.
fn is_renewal(new: &Row, old: &Row) -> bool {
    let is_same =
        |(new, old): (&Listing, &Listing)| old.expires.is_some() && new.action == old.action;
    new.by == old.by && new.listing.as_ref().zip(old.listing.as_ref()).is_some_and(is_same)
}

/// Puts the layers of `old` that outlast the new row under it, as covered. Returns whether the top
/// layer of `old` is among them.
fn cover(new: &mut Row, old: &Row) -> bool {
    let Some(end) = new.layers().last().map(|(_, listing)| listing.end()) else { return false };
    let lasting = old.layers().filter(|(_, listing)| listing.end() > end);
    new.covered.extend(lasting.map(|(by, listing)| (by.into(), listing.clone())));
    new.covered.drain(..new.covered.len().saturating_sub(MAX_COVERED));
    new.needed_until = new.covered.last().map_or(end, |(_, listing)| listing.end());
    old.listing.as_ref().is_some_and(|top| top.end() > end)
}

/// Builds the row for an entry and those that it covers. Returns `None` if all have expired since
/// their export.
fn layered_row(
    mut wanted: LiveEntry,
    recipient: Option<&Key>,
    by: &str,
    now: Timestamp,
) -> Result<Option<Row>, LiveError> {
    let mut stacked: Option<Row> = None;
    for one in std::mem::take(&mut wanted.covers).into_iter().rev().chain([wanted]) {
        let refuse = |cause: String| Err(LiveError::bad_entry(&one.entry, cause));
        match (one.expires.filter(|&end| end <= now), one.added) {
            (None, _) => {}
            (Some(_), Some(_)) => continue,
            (Some(end), None) => return refuse(format!("its expiry, {end}, has passed already")),
        }
        let mut row = addition(one.parsed()?, &one, recipient, by, now)?;
        if stacked.is_some_and(|below| below.subject() != row.subject() || !cover(&mut row, &below))
        {
            return refuse(
                "it can cover only an entry for the same value that lasts longer".into(),
            );
        }
        stacked = Some(row);
    }
    Ok(stacked)
}

/// Chooses between the staff key and the panel key. Returns the row to write and the one that it
/// replaces. Staff never overwrite a panel's entry, and remove it only if they have none of their
/// own for that sender.
fn choose_key(batch: &mut WriteBatch, new: Row) -> (Row, Option<Row>) {
    let (old, now) = (batch.get(&new.key), batch.now);
    let Some(key) = row::panel_key(&new.key).filter(|_| !new.has_panel_key()) else {
        return (new, old);
    };
    let panels = batch.get(&key);
    let is_in_force = |row: &&Row| row.in_force(now).is_some();
    match (old.as_ref().filter(is_in_force), panels.as_ref().filter(is_in_force), &new.listing) {
        (None, Some(_), None) => (Row { key, ..new }, panels),
        // Version 0.2 stored this panel entry under the staff key, so it moves to the panel key.
        (Some(legacy), at_panel_key, Some(_)) if legacy.is_from_panel() => {
            if at_panel_key.is_none() {
                batch.write(Row { key, ..legacy.clone() }, panels);
            }
            batch.write(Row::removal(new.key.clone(), &new.by, now), old);
            let removed = batch.get(&new.key);
            (new, removed)
        }
        _ => (new, old),
    }
}

/// Checks one entry and builds its row.
fn addition<'a>(
    mut entry: Entry<'a>,
    wanted: &LiveEntry,
    recipient: Option<&'a Key>,
    author: &str,
    now: Timestamp,
) -> Result<Row, LiveError> {
    let refuse = |cause: &dyn Display| LiveError::bad_entry(&wanted.entry, cause);
    if let Some(recipient) = recipient
        && *entry.conditions.recipient.get_or_insert(recipient.borrowed()) != *recipient
    {
        return Err(refuse(&format!("it names another recipient than {recipient}")));
    }
    if entry.effect == Effect::Block && entry.target != Target::Anyone {
        // An explicit BLOCK means the same as no action, so drop it where the line parses without
        // it.
        let plain = Entry { effect: Effect::Listed, ..entry.clone() };
        entry = parse_entry(&plain.to_string()).unwrap_or(entry);
    }
    if let Target::Pattern(pattern) = &entry.target {
        pattern::check(entry.field, pattern).map_err(|error| refuse(&error))?;
    }
    if let (Effect::Access(action, _), Some(_)) = (&entry.effect, &entry.conditions.recipient)
        && !action.suits_one_recipient()
    {
        return Err(refuse(&Action::NOT_FOR_ONE_RECIPIENT));
    }
    check_note(&wanted.note).and(check_note(&wanted.by))?;
    let (key, action) = row::split(&entry, wanted.is_final);
    let by = if wanted.by.is_empty() { author.into() } else { wanted.by.clone() };
    // A backup tells whose entry it is by the author.
    let is_from_panel = recipient.is_some() || by.starts_with(PANEL_AUTHOR);
    let key = match wanted.is_learned {
        true if wanted.is_final || entry.pattern().is_some() => {
            return Err(refuse(&"a learned entry is neither final nor a pattern"));
        }
        true => row::learned_key(&key),
        false => row::panel_key(&key).filter(|_| is_from_panel).unwrap_or(key),
    };
    let expires = wanted.expires.filter(|&end| end < Timestamp::LAST);
    let row = Row {
        key,
        stamp: now,
        needed_until: expires.unwrap_or(Timestamp::LAST),
        by,
        listing: Some(Listing {
            added: wanted.added.unwrap_or(now),
            expires,
            action,
            note: wanted.note.clone(),
        }),
        covered: Vec::new(),
    };
    let line = row.line().unwrap_or_default();
    if line.len() > MAX_ENTRY_BYTES {
        return Err(refuse(&format!("it is longer than {MAX_ENTRY_BYTES} bytes; split it")));
    }
    if line.contains(char::is_control) {
        return Err(refuse(&"it holds a tab or another control character; remove that"));
    }
    // Only the line is stored, so it must mean what was asked for.
    if line != wanted.entry && parse_entry(&line).as_ref() != Ok(&entry) {
        return Err(refuse(&"it cannot be written as one line of a list; simplify it"));
    }
    Ok(row)
}

/// Checks that the text can be stored as a note or as the name of an author.
pub fn check_note(text: &str) -> Result<(), LiveError> {
    if text.len() > MAX_NOTE_BYTES || text.contains(char::is_control) {
        let cause = format!(
            "a note or name is one line of at most {MAX_NOTE_BYTES} bytes, without tabs or other control characters; correct it"
        );
        return Err(LiveError::bad_entry(text, cause));
    }
    Ok(())
}
