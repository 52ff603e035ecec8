//! From what a caller asks for to the rows that bring it about.

use std::collections::HashMap;

use super::batch::Batch;
use super::row::{self, Listing, MAX_ENTRY_BYTES, PANEL_AUTHOR, Row};
use super::{Change, LiveEntry, LiveError, MAX_CHANGE_ENTRIES, Moment, Tally, parse_subject};
use crate::action::Action;
use crate::address::Key;
use crate::entry::{Effect, Entry, Target};
use crate::list::{parse_entries, parse_entry};
use crate::pattern;

const MAX_NOTE_BYTES: usize = 1024;
/// How many entries a temporary one can cover.
const MAX_COVERED: usize = 8;

/// The entries that go unless they are wished for.
#[derive(PartialEq)]
pub enum Scope<'a> {
    /// Only those that the change removes.
    Named,
    /// Those that control panels have made for a recipient. Entries that name none get this one.
    Panel(Key<'a>),
    All,
}

/// A change whose entries have been checked.
pub struct Plan<'a> {
    pub by: String,
    pub scope: Scope<'a>,
    /// In the order of their keys, and one for each. They have yet to be stamped.
    wishes: Vec<Row>,
    /// The key to remove if there is no entry under the wished one. A text such as `shop*.example`
    /// names the stored entry that prints so, or else the one that it means when typed.
    typed_keys: HashMap<String, String>,
    expired: usize,
}

impl<'a> Plan<'a> {
    pub fn new(Change { by, add, remove }: Change, scope: Scope<'a>) -> Result<Self, LiveError> {
        if add.len() + remove.len() > MAX_CHANGE_ENTRIES {
            return Err(LiveError::TooMany);
        }
        check_remark(&by)?;
        let (now, mut expired) = (Moment::now(), 0);
        let recipient = if let Scope::Panel(recipient) = &scope { Some(recipient) } else { None };
        let mut wishes = Vec::with_capacity(add.len() + remove.len());
        // The sort keeps this order within a key, and the first stays: the last addition.
        for wanted in add.into_iter().rev() {
            match stack(wanted, recipient, &by, now)? {
                Some(row) => wishes.push(row),
                None => expired += 1,
            }
        }
        let mut typed_keys = HashMap::new();
        for text in remove {
            let printed = parse_subject(&text)?;
            let key = row::split(&printed, false).0;
            if let Ok([typed]) = parse_entries(&text).as_deref()
                && *typed != printed
            {
                typed_keys.insert(key.clone(), row::split(typed, false).0);
            }
            wishes.push(Row::removal(key, &by, now));
        }
        wishes.sort_by(|one, other| one.key.cmp(&other.key));
        wishes.dedup_by(|later, first| later.key == first.key);
        Ok(Self { by, scope, wishes, typed_keys, expired })
    }

    pub fn carry_out(&self, batch: &mut Batch) -> Tally {
        let (now, mut tally) = (batch.now, Tally { expired: self.expired, ..Tally::default() });
        let mut earlier = self.remove_unwished(batch, &mut tally);
        for wish in &self.wishes {
            let Some(wish) = admit(batch, wish) else {
                tally.forgotten += 1;
                continue;
            };
            let (mut wish, mut old) = aim(batch, wish);
            if let Some(key) = self.typed_keys.get(&wish.key).filter(|_| wish.listing.is_none())
                && old.as_ref().is_none_or(|old| old.in_force(now).is_none())
            {
                (wish, old) = aim(batch, Row { key: key.clone(), ..wish });
            }
            // The same entry, where version 0.2 kept it.
            let earlier = earlier.remove(&wish.key);
            let mut standing: Vec<_> =
                old.iter().chain(&earlier).filter_map(|it| it.clone().at(now)).collect();
            let below = standing.first().filter(|_| self.scope == Scope::Named);
            let is_covering = match below {
                Some(old) if is_renewal(&wish, old) => {
                    old.clone().uncovered().iter().for_each(|below| _ = cover(&mut wish, below));
                    false
                }
                below => below.is_some_and(|old| cover(&mut wish, old)),
            };
            match (&standing[..], &wish.listing) {
                ([], Some(_)) => tally.added += 1,
                ([_, ..], None) => {
                    tally.removed += 1;
                    if let Some(below) = standing.swap_remove(0).uncovered() {
                        (wish, tally.uncovered) = (below, tally.uncovered + 1);
                    }
                }
                ([old], Some(_)) if self.is_met_by(&wish, old) => {
                    tally.unchanged += 1;
                    continue;
                }
                (_, Some(_)) if is_covering => {
                    (tally.added, tally.covered) = (tally.added + 1, tally.covered + 1);
                }
                (_, Some(_)) => tally.updated += 1,
                ([], None) => {
                    tally.absent += 1;
                    // One that has expired by a wrong clock would otherwise come back.
                    if old.as_ref().is_none_or(|old| old.listing.is_none()) {
                        continue;
                    }
                }
            }
            if let Some(earlier) = earlier {
                batch.write(Row::removal(earlier.key.clone(), &self.by, now), Some(earlier));
            }
            batch.write(wish, old);
        }
        tally
    }

    /// Gives the rows that are wished for under a panel's key, but stand under another.
    fn remove_unwished(&self, batch: &mut Batch, tally: &mut Tally) -> HashMap<String, Row> {
        let (state, now, mut earlier) = (batch.state.clone(), batch.now, HashMap::new());
        let rows: Box<dyn Iterator<Item = Row>> = match &self.scope {
            Scope::Named => return earlier,
            Scope::Panel(recipient) => {
                Box::new(state.rows_for(recipient.as_str()).filter(Row::is_panels))
            }
            Scope::All => Box::new(state.rows_from("")),
        };
        for old in rows.filter(|old| old.listing.is_some()) {
            let key = row::panel_key(&old.key).filter(|_| old.is_panels() && !old.has_panel_key());
            let sought = key.as_ref().unwrap_or(&old.key);
            let wish = self.wishes.binary_search_by(|wish| wish.key.cmp(sought)).ok();
            if wish.and_then(|wish| admit(batch, &self.wishes[wish])).is_none() {
                tally.removed += usize::from(old.in_force(now).is_some());
                batch.write(Row::removal(old.key.clone(), &self.by, now), Some(old));
            } else if let Some(key) = key {
                earlier.insert(key, old);
            }
        }
        earlier
    }

    /// Author and time count only where the entries are to equal a backup.
    fn is_met_by(&self, wish: &Row, old: &Row) -> bool {
        let gist = |(_, it): (_, &Listing)| (it.action.clone(), it.note.clone(), it.expires);
        match self.scope {
            Scope::All => wish.layers().eq(old.layers()),
            _ => wish.layers().map(gist).eq(old.layers().map(gist)),
        }
    }
}

/// What may be written of a wish: nothing if it comes from a backup, and its address was forgotten
/// since. A new entry for that address is dated after the erasure, whatever the clocks say.
fn admit(batch: &Batch, wish: &Row) -> Option<Row> {
    let mut wish = wish.clone();
    let Some(listing) = &mut wish.listing else { return Some(wish) };
    if let Some(erased) =
        batch.erasures.erased_since(&wish.key, wish.stamp).filter(|_| listing.added == wish.stamp)
    {
        listing.added = erased.next();
    }
    wish.stamp = wish.stamp.max(listing.added);
    batch.erasures.censor(wish)
}

/// Whether an author only gives their own temporary entry another time.
fn is_renewal(wish: &Row, old: &Row) -> bool {
    let is_same =
        |(new, old): (&Listing, &Listing)| old.expires.is_some() && new.action == old.action;
    wish.by == old.by && wish.listing.as_ref().zip(old.listing.as_ref()).is_some_and(is_same)
}

/// Puts the layers of the old row that outlast the wish under it. Tells whether it is all of them.
fn cover(wish: &mut Row, old: &Row) -> bool {
    let Some(end) = wish.layers().last().map(|(_, listing)| listing.end()) else { return false };
    let lasting = old.layers().filter(|(_, listing)| listing.end() > end);
    wish.covered.extend(lasting.map(|(by, listing)| (by.into(), listing.clone())));
    wish.covered.drain(..wish.covered.len().saturating_sub(MAX_COVERED));
    wish.needed_until = wish.covered.last().map_or(end, |(_, listing)| listing.end());
    old.listing.as_ref().is_some_and(|top| top.end() > end)
}

/// The row for an entry and those that it covers. Nothing if all have expired since an export.
fn stack(
    mut wanted: LiveEntry,
    recipient: Option<&Key>,
    by: &str,
    now: Moment,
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

/// The row to write for a wish, and the one that it replaces. Staff never overwrite a panel's
/// entry, and remove it only if they have none of their own for that sender.
fn aim(batch: &mut Batch, wish: Row) -> (Row, Option<Row>) {
    let (old, now) = (batch.get(&wish.key), batch.now);
    let Some(key) = row::panel_key(&wish.key).filter(|_| !wish.has_panel_key()) else {
        return (wish, old);
    };
    let panels = batch.get(&key);
    let is_in_force = |row: &&Row| row.in_force(now).is_some();
    match (old.as_ref().filter(is_in_force), panels.as_ref().filter(is_in_force), &wish.listing) {
        (None, Some(_), None) => (Row { key, ..wish }, panels),
        (Some(earlier), later, Some(_)) if earlier.is_panels() => {
            if later.is_none() {
                batch.write(Row { key, ..earlier.clone() }, panels);
            }
            batch.write(Row::removal(wish.key.clone(), &wish.by, now), old);
            let removed = batch.get(&wish.key);
            (wish, removed)
        }
        _ => (wish, old),
    }
}

fn addition<'a>(
    mut entry: Entry<'a>,
    wanted: &LiveEntry,
    recipient: Option<&'a Key>,
    author: &str,
    now: Moment,
) -> Result<Row, LiveError> {
    let refuse = |cause| LiveError::bad_entry(&wanted.entry, cause);
    if let Some(recipient) = recipient
        && *entry.conditions.recipient.get_or_insert(recipient.borrowed()) != *recipient
    {
        return Err(refuse(format!("it names another recipient than {recipient}")));
    }
    if entry.effect == Effect::Block && entry.target != Target::Anyone {
        // The same thing here, unless the sender cannot stand alone.
        let plain = Entry { effect: Effect::Listed, ..entry.clone() };
        entry = parse_entry(&plain.to_string()).unwrap_or(entry);
    }
    check_entry(&entry).map_err(refuse)?;
    check_remark(&wanted.note).and(check_remark(&wanted.by))?;
    let (key, action) = row::split(&entry, wanted.is_final);
    let by = if wanted.by.is_empty() { author.into() } else { wanted.by.clone() };
    // A backup tells whose entry it is by the author.
    let is_panels = recipient.is_some() || by.starts_with(PANEL_AUTHOR);
    let key = row::panel_key(&key).filter(|_| is_panels).unwrap_or(key);
    let expires = wanted.expires.filter(|&end| end < Moment::LAST);
    let row = Row {
        key,
        stamp: now,
        needed_until: expires.unwrap_or(Moment::LAST),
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
        return Err(refuse(format!("it is longer than {MAX_ENTRY_BYTES} bytes; split it")));
    }
    if line.contains(char::is_control) {
        return Err(refuse("it holds a tab or another control character; remove that".into()));
    }
    // Only the line is stored, so it must mean what was asked for.
    if line != wanted.entry && parse_entry(&line).as_ref() != Ok(&entry) {
        return Err(refuse("it cannot be written as one line of a list; simplify it".into()));
    }
    Ok(row)
}

fn check_entry(entry: &Entry) -> Result<(), String> {
    if let Target::Pattern(pattern) = &entry.target {
        pattern::check(entry.field, pattern).map_err(|error| error.to_string())?;
    }
    match (&entry.effect, &entry.conditions.recipient) {
        (Effect::Access(action, _), Some(_)) if !action.suits_one_recipient() => {
            Err(Action::NOT_FOR_ONE_RECIPIENT.into())
        }
        _ => Ok(()),
    }
}

/// Whether the text can be a note or the name of an author.
pub fn check_remark(text: &str) -> Result<(), LiveError> {
    if text.len() > MAX_NOTE_BYTES || text.contains(char::is_control) {
        let cause = format!(
            "a note or name is one line of at most {MAX_NOTE_BYTES} bytes, without tabs or other control characters; correct it"
        );
        return Err(LiveError::bad_entry(text, cause));
    }
    Ok(())
}
