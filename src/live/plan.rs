//! From what a caller asks for to the rows that bring it about.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use super::batch::Batch;
use super::row::{self, Listing, PANEL_AUTHOR, Row};
use super::{Change, LiveEntry, LiveError, MAX_CHANGE_ENTRIES, Moment, Tally, parse_subject};
use crate::action::Action;
use crate::address::Key;
use crate::entry::{Effect, Entry, Target};
use crate::list::{parse_entries, parse_entry};
use crate::pattern;

pub const MAX_ENTRY_BYTES: usize = 16 * 1024;
const MAX_NOTE_BYTES: usize = 1024;

/// A change whose entries have been checked.
pub struct Plan {
    by: String,
    /// In the order of their keys, and one for each. They have yet to be stamped.
    wishes: Vec<Row>,
    /// The recipient whose entries from panels go unless they are wished for.
    replaces: Option<String>,
    /// The key to remove if there is no entry under the wished one. A text such as `shop*.example`
    /// names the stored entry that prints so, or else the one that it means when typed.
    typed_keys: HashMap<String, String>,
    expired: usize,
    pub adds_patterns: bool,
}

impl Plan {
    pub fn of(change: Change) -> Result<Self, LiveError> {
        Self::new(change, None)
    }

    /// For a control panel. Entries that name no recipient get this one.
    pub fn replacing(recipient: &Key, change: Change) -> Result<Self, LiveError> {
        Self::new(change, Some(recipient))
    }

    fn new(Change { by, add, remove }: Change, recipient: Option<&Key>) -> Result<Self, LiveError> {
        if add.len() + remove.len() > MAX_CHANGE_ENTRIES {
            return Err(LiveError::TooMany);
        }
        check_remark(&by)?;
        let (now, mut expired, mut adds_patterns) = (Moment::now(), 0, false);
        let mut wishes = Vec::with_capacity(add.len() + remove.len());
        // The sort keeps this order within a key, and the first stays: the last addition.
        for wanted in add.into_iter().rev() {
            match (wanted.expires.filter(|&end| end <= now), wanted.added) {
                (None, _) => {
                    let entry = wanted.parsed()?;
                    adds_patterns |= matches!(entry.target, Target::Pattern(_));
                    wishes.push(addition(entry, wanted, recipient, &by, now)?);
                }
                (Some(_), Some(_)) => expired += 1,
                (Some(end), None) => {
                    let cause = format!("its expiry, {end}, has passed already");
                    return Err(LiveError::bad_entry(&wanted.entry, cause));
                }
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
            wishes.push(removal(key, &by, now));
        }
        wishes.sort_by(|one, other| one.key.cmp(&other.key));
        wishes.dedup_by(|later, first| later.key == first.key);
        let replaces = recipient.map(Key::to_string);
        Ok(Self { by, wishes, replaces, typed_keys, expired, adds_patterns })
    }

    /// Whether the result is right only if no other node has changed anything meanwhile.
    pub fn needs_latest(&self) -> bool {
        self.replaces.is_some()
    }

    pub fn carry_out(&self, batch: &mut Batch) -> Result<Tally, LiveError> {
        let (now, mut tally) = (batch.now, Tally { expired: self.expired, ..Tally::default() });
        let mut earlier = HashMap::new();
        if let Some(recipient) = &self.replaces {
            let rows = batch.rows_for(recipient)?.into_iter();
            for old in rows.filter(|old| old.is_panels() && old.listing.is_some()) {
                let key = row::panel_key(&old.key).filter(|_| !old.has_panel_key());
                let sought = key.as_ref().unwrap_or(&old.key);
                if self.wishes.binary_search_by(|wish| wish.key.cmp(sought)).is_err() {
                    tally.removed += usize::from(old.in_force(now).is_some());
                    write(batch, &removal(old.key.clone(), &self.by, now), Some(old))?;
                } else if let Some(key) = key {
                    earlier.insert(key, old);
                }
            }
        }
        for wish in &self.wishes {
            let (mut wish, mut old) = aim(batch, Cow::Borrowed(wish))?;
            if let Some(key) = self.typed_keys.get(&wish.key).filter(|_| wish.listing.is_none())
                && old.as_ref().is_none_or(|old| old.in_force(now).is_none())
            {
                wish.to_mut().key = key.clone();
                (wish, old) = aim(batch, wish)?;
            }
            // The same entry, where version 0.2 kept it.
            let earlier = earlier.remove(&wish.key);
            let says_the_same = |one: &Listing, other: &Listing| {
                (&one.action, &one.note, one.expires) == (&other.action, &other.note, other.expires)
            };
            let standing: Vec<_> =
                old.iter().chain(&earlier).filter_map(|it| it.in_force(now)).collect();
            match (&standing[..], &wish.listing) {
                ([], Some(_)) => tally.added += 1,
                ([_, ..], None) => tally.removed += 1,
                ([old], Some(new)) if says_the_same(old, new) => {
                    tally.unchanged += 1;
                    continue;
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
                write(batch, &removal(earlier.key.clone(), &self.by, now), Some(earlier))?;
            }
            write(batch, &wish, old)?;
        }
        Ok(tally)
    }
}

/// The row to write for a wish, and the one that it replaces. Staff never overwrite a panel's
/// entry, and remove it only if they have none of their own for that sender.
fn aim<'w>(
    batch: &mut Batch,
    wish: Cow<'w, Row>,
) -> Result<(Cow<'w, Row>, Option<Row>), LiveError> {
    let (old, now) = (batch.get(&wish.key)?, batch.now);
    let Some(key) = row::panel_key(&wish.key).filter(|_| !wish.has_panel_key()) else {
        return Ok((wish, old));
    };
    let panels = batch.get(&key)?;
    let is_in_force = |row: &&Row| row.in_force(now).is_some();
    match (old.as_ref().filter(is_in_force), panels.as_ref().filter(is_in_force), &wish.listing) {
        (None, Some(_), None) => Ok((Cow::Owned(Row { key, ..wish.into_owned() }), panels)),
        (Some(earlier), later, Some(_)) if earlier.is_panels() => {
            if later.is_none() {
                write(batch, &Row { key, ..earlier.clone() }, panels)?;
            }
            write(batch, &removal(wish.key.clone(), &wish.by, now), old)?;
            batch.get(&wish.key).map(|removed| (wish, removed))
        }
        _ => Ok((wish, old)),
    }
}

/// Later than the row that it replaces, even if that came from a clock that is ahead.
fn write(batch: &mut Batch, row: &Row, old: Option<Row>) -> Result<(), LiveError> {
    let least = old.as_ref().map(|old| old.stamp.after(Duration::from_millis(1)));
    let stamp = batch.now.max(least.unwrap_or(batch.now));
    batch.merge_over(old, Row { stamp, ..row.clone() })
}

fn removal(key: String, by: &str, now: Moment) -> Row {
    Row { key, stamp: now, needed_until: now, by: by.into(), listing: None }
}

fn addition<'a>(
    mut entry: Entry<'a>,
    wanted: LiveEntry,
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
    let by = if wanted.by.is_empty() { author.into() } else { wanted.by };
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
            note: wanted.note,
        }),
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
