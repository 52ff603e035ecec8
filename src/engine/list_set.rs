//! The lists that judge a mail together, arranged so that a look-up asks few of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::list::List;
use super::rules::{ListKind, SiteRules};
use crate::action::Action;
use crate::address::Fingerprint;
use crate::entry::{Field, FieldSet, Stage, Verified};
use crate::filter::GrowingBloom;
use crate::index::{FieldContents, Form, Lookup, ScopeKey, ScopeKind};
use crate::mail::Selection;

/// The fewest small lists that get a shared filter. With fewer, asking each costs no more.
const MIN_LISTS_TO_SHARE_FILTER: usize = 3;

/// All that a decision needs: the lists, the alias tables and the site's rules.
#[derive(Clone)]
pub struct ListSet {
    pub(super) site: SiteRules,
    pub(super) awaits_allow_list: bool,
    lists: Vec<List>,
    /// Tables of [`crate::index::Alias`] rows, in the order in which they are asked.
    pub(super) aliases: Vec<List>,
    /// Tables with an alias row for each of the site's mailboxes.
    pub(super) mailboxes: Vec<List>,
    /// One filter over the slots of all small lists.
    shared_filter: Option<Arc<GrowingBloom>>,
    by_field: [FieldLists; Field::ALL.len()],
    /// The lists that have each combination of conditions.
    pub(super) by_scope: BTreeMap<ScopeKind, ScopeLists>,
    requirements: Requirements,
}

/// The lists that have entries of one field.
#[derive(Clone, Default)]
pub struct FieldLists {
    /// The first `small_lists` of them are covered by the shared filter.
    lists: Vec<List>,
    small_lists: usize,
    pub with_patterns: Vec<List>,
    /// The contents of all these lists, merged.
    pub contents: FieldContents,
}

/// The lists that have entries with one combination of conditions.
#[derive(Clone, Default)]
pub struct ScopeLists {
    pub lists: Vec<List>,
    /// The forms of entry in any of these lists.
    pub forms: Form,
}

impl ListSet {
    /// Arranges the lists. While `awaits_allow_list` holds, mail that would be blocked is deferred.
    pub fn new(site: SiteRules, lists: Vec<List>, awaits_allow_list: bool) -> Self {
        let (mut small, mut large, mut slots) = (Vec::new(), Vec::new(), Vec::new());
        let is_worthwhile = lists.len() >= MIN_LISTS_TO_SHARE_FILTER;
        for list in lists {
            match is_worthwhile.then(|| list.table.slots()).flatten() {
                Some(own) => {
                    slots.push(own);
                    small.push(list);
                }
                None => large.push(list),
            }
        }
        let shared_filter = (small.len() >= MIN_LISTS_TO_SHARE_FILTER).then(|| {
            let filter = GrowingBloom::with_capacity(slots.iter().map(Vec::len).sum());
            slots.into_iter().flatten().for_each(|slot| filter.insert(slot));
            Arc::new(filter)
        });
        let (lists, aliases, mailboxes, by_field, by_scope, requirements) = Default::default();
        let mut set = Self {
            site,
            awaits_allow_list,
            lists,
            aliases,
            mailboxes,
            shared_filter,
            by_field,
            by_scope,
            requirements,
        };
        small.into_iter().for_each(|list| set.push(list));
        if set.shared_filter.is_some() {
            set.by_field.iter_mut().for_each(|field| field.small_lists = field.lists.len());
        }
        large.into_iter().for_each(|list| set.push(list));
        set
    }

    pub fn with_aliases(self, aliases: Vec<List>) -> Self {
        Self { aliases, ..self }
    }

    pub fn with_mailboxes(self, mailboxes: Vec<List>) -> Self {
        Self { mailboxes, ..self }
    }

    /// A copy with more lists. It shares all tables and filters.
    pub fn with(&self, lists: impl IntoIterator<Item = List>) -> Self {
        let mut wider = self.clone();
        for list in lists {
            wider.awaits_allow_list |= list.table.is_awaited();
            wider.push(list);
        }
        wider
    }

    /// A subset of the lists. It has no shared filter, unless it is the whole set.
    pub(super) fn only(&self, is_wanted: impl Fn(&List) -> bool) -> Self {
        if self.lists.iter().all(&is_wanted) {
            return self.clone();
        }
        let mut part = Self::new(self.site.clone(), Vec::new(), self.awaits_allow_list);
        self.lists.iter().filter(|list| is_wanted(list)).for_each(|list| part.push(list.clone()));
        part
    }

    fn push(&mut self, list: List) {
        self.requirements.add(&list, &self.site);
        for field in Field::ALL.into_iter().filter(|&field| list.has_records(field)) {
            let (own, contents) = (&mut self.by_field[field as usize], list.contents(field));
            own.contents.merge(contents);
            own.lists.push(list.clone());
            own.with_patterns.extend(list.patterns(field).map(|_| list.clone()));
            for &kind in &contents.scopes {
                let scope = self.by_scope.entry(kind).or_default();
                scope.forms = scope.forms.with(contents.forms);
                scope.lists.push(list.clone());
            }
        }
        self.lists.push(list);
    }

    pub fn lists(&self) -> &[List] {
        &self.lists
    }

    pub(super) fn contains(&self, list: &List) -> bool {
        self.lists.iter().any(|own| own.is(list))
    }

    pub fn site(&self) -> &SiteRules {
        &self.site
    }

    pub fn requirements(&self) -> &Requirements {
        &self.requirements
    }

    pub fn awaits_allow_list(&self) -> bool {
        self.awaits_allow_list
    }

    #[inline]
    pub(super) fn of_field(&self, field: Field) -> &FieldLists {
        &self.by_field[field as usize]
    }

    /// The field's lists that the shared filter does not rule out.
    #[inline]
    pub(super) fn to_ask(&self, field: Field, lookup: &Lookup) -> &[List] {
        let FieldLists { lists, small_lists, .. } = self.of_field(field);
        match &self.shared_filter {
            Some(filter) if *small_lists > 0 && !filter.may_contain(lookup.slot.0) => {
                &lists[*small_lists..]
            }
            _ => lists,
        }
    }

    /// Asks the filters of all the field's lists, as [`crate::index::Table::may_hold_each`] does.
    #[inline]
    pub(super) fn may_hold_each(&self, field: Field, keys: &[Fingerprint]) -> u32 {
        let FieldLists { lists, small_lists, .. } = self.of_field(field);
        let mut bits = 0;
        if let Some(filter) = self.shared_filter.as_ref().filter(|_| *small_lists > 0) {
            for (at, &key) in keys.iter().enumerate() {
                let slot = Lookup::new(field, key, ScopeKey::NONE).slot;
                bits |= u32::from(filter.may_contain(slot.0)) << at;
            }
        }
        let large = lists[*small_lists..].iter();
        large.fold(bits, |bits, list| bits | list.table.may_hold_each(field, keys))
    }

    /// Starts to fetch the memory that a look-up will read.
    #[inline]
    pub(super) fn prefetch(&self, field: Field, lookup: &Lookup) {
        let FieldLists { lists, small_lists, .. } = self.of_field(field);
        self.shared_filter.iter().for_each(|filter| filter.prefetch(lookup.slot.0));
        lists[*small_lists..].iter().for_each(|list| list.table.prefetch(lookup));
    }
}

/// What a mail server must tell us, and let us do, for one set of lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requirements {
    /// The fields that have entries, and the headers whose addresses can bear on a verdict.
    pub selection: Selection,
    /// Some entry does more than log.
    pub can_block: bool,
    /// The fields in which an entry that does more than log can match the content of a message.
    pub enforced: FieldSet,
    /// The fields whose entries differ between recipients.
    pub by_recipient: FieldSet,
    /// Some entry is about the client's address or has `client=`, or networks are exempt.
    pub client_address: bool,
    pub helo: bool,
    /// Some verdict can be a tag.
    pub tags: bool,
    /// A DKIM signature can bear on a verdict. That takes the headers as sent, and perhaps the body.
    pub signatures: bool,
}

impl Requirements {
    /// The last SMTP stage that can bear on a verdict.
    pub fn stage(&self) -> Stage {
        // Forged tags are found among the headers.
        let reads_headers =
            self.tags || self.signatures || !self.selection.sender_headers.is_empty();
        let least = if reads_headers { Stage::Headers } else { Stage::Envelope };
        self.selection.fields.iter().map(Field::stage).fold(least, Stage::max)
    }

    fn add(&mut self, list: &List, site: &SiteRules) {
        let fields = list.fields();
        self.selection.fields.extend(fields.iter());
        self.by_recipient.extend(fields.iter().filter(|&field| list.names_recipients(field)));
        let scopes = || Field::ALL.into_iter().flat_map(|field| &list.contents(field).scopes);
        self.client_address |= !site.exempt.networks.is_empty()
            || fields.contains(Field::Client)
            || scopes().any(|scope| scope.client.is_some());
        self.helo |= fields.contains(Field::Helo) || scopes().any(|scope| scope.helo);
        let senders = list.contents(Field::Sender);
        let judges_content = fields.iter().any(|field| field.stage() > Stage::Envelope);
        let asks_for_dkim =
            list.rules.needs_proof || senders.verified.iter().any(|&how| how != Verified::Spf);
        self.signatures |= judges_content || asks_for_dkim;
        self.client_address |= list.rules.needs_proof || !senders.verified.is_empty();
        let headers = sender_headers(list, site);
        let blocks_in_headers = !headers.is_empty() || senders.verified.contains(&Verified::No);
        for field in
            fields.iter().filter(|&field| !site.dry_run && list.actions(field).next().is_some())
        {
            self.can_block = true;
            self.tags |= list.actions(field).any(|action| action == Action::Tag);
            self.enforced.extend((field != Field::Sender || blocks_in_headers).then_some(field));
        }
        for name in headers {
            self.selection.add_sender_header(name);
        }
        // `From` is needed too: an allow for it can lift these blocks, and forgeries are found
        // there.
        if judges_content
            || asks_for_dkim
            || senders.forms.meets(Form::ANYONE.with(Form::RECIPIENT_PATTERN))
                && senders.names_recipients()
            || list.table.patterns().iter().any(|record| record.entry.is_catch_all())
        {
            self.selection.add_sender_header(&"From".into());
        }
    }
}

/// The headers in which the list can block a sender.
fn sender_headers<'a>(list: &'a List, site: &'a SiteRules) -> &'a [Arc<str>] {
    let senders = list.contents(Field::Sender);
    // An empty list counts, so that its first entry needs no other events of the mail server.
    let is_waiting = list.rules.kind == ListKind::Block && list.fields().is_empty();
    let has_actions = !senders.actions.is_empty();
    let reaches_headers = is_waiting
        || list.has_plain_blocks(senders)
        || senders.actions.contains(&Action::Tag)
        || has_actions && senders.names_recipients();
    match &list.rules.headers {
        Some(own) if reaches_headers || has_actions => own,
        None if reaches_headers => &site.headers,
        _ => &[],
    }
}
