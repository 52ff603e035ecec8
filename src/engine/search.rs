//! Collecting the entries that match a fact: each list's filter first, then its table and its
//! patterns.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::{SmallVec, smallvec};

use super::candidate::{Candidate, FailedRead, Matches, Rank, Specificity, Tier};
use super::list::List;
use super::list_set::ListSet;
use super::probe::{
    HashedKeys, Probe, Scope, Scopes, Sought, for_each_block_group, for_each_probe,
};
use super::trace::{Reason, Role, Step};
use crate::address::{Address, HashKind, fold_case};
use crate::entry::{Conditions, Entry, Field, Network, Pattern, Reach, Target};
use crate::index::{FetchError, Form, Lookup, Record};
use crate::mail::{Fact, Value};
use crate::parallel::PerThread;
use crate::pattern::PatternSet;
use crate::text::lossy;
use crate::wait::{Wait, WouldBlock};

/// Made-up users. A pattern counts as covering a whole domain if it matches all of them there.
const UNRELATED_USERS: [&str; 3] = ["q", "7", "zx4wv9kb2hm5pt8rn3jd6fy"];

/// Totals of the process's look-ups. Nothing is counted for a filter miss, which must stay cheap.
#[derive(Default)]
pub struct Counters<Count = u64> {
    /// Times a filter said "maybe" and the table was read.
    pub reads: Count,
    /// Reads that found no record of the key.
    pub false_hits: Count,
    /// Look-ups that were put off because they had to wait for the disk.
    pub slow_reads: Count,
    pub failed_reads: Count,
}

pub(super) static COUNTERS: LazyLock<PerThread<Counters<AtomicU64>>> =
    LazyLock::new(PerThread::default);

impl Counters {
    /// Counts a look-up that had to wait for the disk, once however often it is tried.
    pub fn count_slow_read() {
        COUNTERS.own().slow_reads.fetch_add(1, Relaxed);
    }

    pub fn totals() -> Self {
        Self {
            reads: COUNTERS.sum(|one| &one.reads),
            false_hits: COUNTERS.sum(|one| &one.false_hits),
            slow_reads: COUNTERS.sum(|one| &one.slow_reads),
            failed_reads: COUNTERS.sum(|one| &one.failed_reads),
        }
    }
}

/// Looks up the facts of one mail for one recipient.
pub struct Search<'a, 's> {
    lists: &'a ListSet,
    scopes: &'s Scopes<'s>,
    pub wait: Wait,
    pub trace: Option<Vec<Step>>,
    pub skip: Option<Skip<'s>>,
    candidates: Vec<Candidate<'a>>,
    failed_reads: Vec<FailedRead<'a>>,
}

/// What a search leaves unread.
#[derive(Clone, Copy)]
pub enum Skip<'s> {
    /// The slot in which the list files this entry.
    Slot(&'s List, &'s Entry<'s>),
    /// All lists of this set.
    Lists(&'s ListSet),
}

/// The place in one list where the entries for a probe would be.
struct Slot<'a, 's> {
    list: &'a List,
    /// The field under which the entries are filed.
    field: Field,
    scope: &'s Scope<'s>,
    lookup: &'s Lookup,
}

/// A value that is looked up, and its field.
type Asked<'v> = (Field, &'v Value<'v>);

impl<'a, 's> Search<'a, 's> {
    #[inline]
    pub fn new(lists: &'a ListSet, scopes: &'s Scopes<'s>, wait: Wait) -> Self {
        let (trace, skip, candidates, failed_reads) = Default::default();
        Self { lists, scopes, wait, trace, skip, candidates, failed_reads }
    }

    /// Appends the matches of the fact, and of each address wrapped in it, unless there are none.
    #[inline]
    pub fn look_up(
        &mut self,
        fact: &Fact<'a>,
        hashed: Option<HashedKeys>,
        found: &mut Vec<Matches<'a>>,
    ) -> Result<(), WouldBlock> {
        self.note_fact(fact, None);
        self.look_up_value((fact.field, &fact.value), hashed)?;
        match &fact.value {
            Value::Address(address) if fact.field == Field::Sender => {
                self.push_matches(fact, None, found);
                for inner in address.wrapped() {
                    self.note_fact(fact, Some(&inner));
                    self.look_up_value((fact.field, &Value::Address(inner.clone())), None)?;
                    self.push_matches(fact, Some(inner), found);
                }
            }
            Value::Hash(_) => {
                let mailbox = self.look_up_behind_hash()?;
                self.push_matches(fact, mailbox, found);
            }
            _ => self.push_matches(fact, None, found),
        }
        Ok(())
    }

    /// Forgets what an unfinished look-up has found.
    pub fn discard_partial(&mut self) {
        self.candidates.clear();
        self.failed_reads.clear();
    }

    /// Moves what has been collected into `found`, if there is anything.
    #[inline]
    fn push_matches(
        &mut self,
        fact: &Fact<'a>,
        inner: Option<Address<'static>>,
        found: &mut Vec<Matches<'a>>,
    ) {
        if !self.candidates.is_empty() || !self.failed_reads.is_empty() {
            let candidates = std::mem::take(&mut self.candidates);
            let failed_reads = std::mem::take(&mut self.failed_reads);
            found.push(Matches { fact: fact.clone(), inner, candidates, failed_reads });
        }
    }

    /// If a plain entry has matched a hash, returns its mailbox and looks that up instead, so that
    /// every allow for the mailbox applies.
    fn look_up_behind_hash(&mut self) -> Result<Option<Address<'static>>, WouldBlock> {
        let mailbox = self.candidates.iter().find_map(|one| match &one.record.entry.target {
            Target::Key(key, _) => Some(Address::parse(key.as_str()).into_owned()),
            _ => None,
        });
        if let Some(mailbox) = &mailbox {
            self.candidates.clear();
            self.look_up_value((Field::Sender, &Value::Address(mailbox.clone())), None)?;
            self.candidates
                .retain(|one| one.role != Role::Block || one.rank.specificity.is_exact());
        }
        Ok(mailbox)
    }

    #[inline]
    fn look_up_value(
        &mut self,
        asked: Asked,
        hashed: Option<HashedKeys>,
    ) -> Result<(), WouldBlock> {
        let (field, lists) = (asked.0, self.lists);
        let own = lists.of_field(field);
        // A trace shows every key of a sender, also those that no list could hold.
        let is_traced = self.trace.is_some() && field == Field::Sender;
        let forms = if is_traced { Form::KEYS } else { own.contents.key_forms() };
        match asked.1.ip() {
            Some(address) => self.probe_networks(asked, &address.into())?,
            None => for_each_probe(asked, hashed, (&own.contents, forms), |probe| {
                self.probe(asked, field, probe)
            })?,
        }
        if lists.of_field(Field::Sender).contents.forms.meets(Form::ANYONE) && may_be_anyone(asked)
        {
            let probe =
                Probe { fingerprint: Lookup::ANYONE, forms: Form::ANYONE, sought: Sought::Anyone };
            self.probe(asked, Field::Sender, &probe)?;
        }
        if own.with_patterns.is_empty() && !own.contents.forms.meets(Form::RECIPIENT_PATTERN) {
            return Ok(());
        }
        self.match_patterns(asked)
    }

    /// Tries the CIDR block around the address for each prefix length in use. There may be over a
    /// hundred, so the filters first rule out whole groups of them.
    fn probe_networks(&mut self, asked: Asked, address: &Network) -> Result<(), WouldBlock> {
        let (field, lists) = (asked.0, self.lists);
        // A trace shows every block, and entries with conditions lie in other slots.
        let tries_all = self.trace.is_some() || self.scopes.have_conditions_on(Form::NETWORK);
        for_each_block_group(&lists.of_field(field).contents, *address, |lengths, keys| {
            let maybe = if tries_all { u32::MAX } else { lists.may_hold_each(field, keys) };
            (0..keys.len()).filter(|at| maybe >> at & 1 == 1).try_for_each(|at| {
                let sought = Sought::Network(address, lengths[at]);
                let probe = Probe { fingerprint: keys[at], forms: Form::NETWORK, sought };
                self.probe(asked, field, &probe)
            })
        })
    }

    /// Tries the probe among the entries of `field`, in each scope and list.
    #[inline]
    fn probe(&mut self, asked: Asked, field: Field, probe: &Probe) -> Result<(), WouldBlock> {
        if self.trace.is_some() {
            self.note_probe(probe);
        }
        let (lists, scopes) = (self.lists, self.scopes);
        for scope in scopes.iter().filter(|scope| scope.forms.meets(probe.forms)) {
            let lookup = &Lookup::new(field, probe.fingerprint, scope.key);
            for list in lists.to_ask(field, lookup) {
                let slot = Slot { list, field, scope, lookup };
                if self.may_hold(&slot, probe) {
                    self.read(asked, &slot, probe)?;
                }
            }
        }
        Ok(())
    }

    /// Whether the slot may hold what the probe seeks, judged without reading the table.
    #[inline]
    fn may_hold(&self, &Slot { list, field, scope, lookup }: &Slot, probe: &Probe) -> bool {
        let contents = list.contents(field);
        let is_skipped = |skip| match skip {
            Skip::Slot(own, entry) => {
                own.is(list)
                    && entry.conditions.has_scope_of(&scope.conditions)
                    && probe.sought.is(&entry.target)
            }
            Skip::Lists(set) => set.contains(list),
        };
        contents.forms.meets(probe.forms)
            && (scope.kind == Default::default() || contents.scopes.contains(&scope.kind))
            && match probe.sought {
                Sought::Network(_, length) => contents.prefixes.contains(length),
                _ => true,
            }
            && list.table.may_hold(lookup)
            && !self.skip.is_some_and(is_skipped)
    }

    /// Reads a slot and adds its matching entries. It is never inlined, so that a miss runs through
    /// little code.
    #[inline(never)]
    fn read(&mut self, asked: Asked, slot: &Slot<'a, '_>, probe: &Probe) -> Result<(), WouldBlock> {
        let Slot { list, field, scope, .. } = *slot;
        let Some(tier) = self.scopes.tier(list, scope.recipient) else { return Ok(()) };
        let rank = match probe.sought {
            Sought::Anyone => match rank_of_anyone(asked.0, scope, tier) {
                Some(rank) => rank,
                None => return Ok(()),
            },
            _ => Rank::new(tier, probe.sought.specificity(list.contents(field)), &scope.conditions),
        };
        let records = self.fetch(slot, &probe.sought, rank)?;
        if let Sought::RecipientPatterns = probe.sought {
            let patterns: Vec<_> = records.iter().filter_map(|it| it.entry.pattern()).collect();
            return match PatternSet::cached(field, &patterns, self.wait)? {
                Ok(set) => self.add_matching(asked, list, &set, |position| &records[position]),
                Err(error) => {
                    self.add_failed_read(list, rank, error.to_string());
                    Ok(())
                }
            };
        }
        for record in records {
            let is_verified = record.entry.conditions.verified.is_some();
            let specificity = match record.entry.target {
                Target::Anyone if is_verified && asked.0 != Field::Sender => continue,
                Target::Network(network) => Specificity::of_network(network),
                // A block of `* client=` or `* helo=` counts for that field, not for the sender.
                Target::Anyone
                    if scope.kind.field_of_anyone() != asked.0
                        && !is_verified
                        && list.role_of(&record.entry.effect) == Role::Block =>
                {
                    continue;
                }
                _ => rank.specificity,
            };
            let set_aside = out_of_reach(&record.entry.target, probe.sought.reach());
            self.add(
                list,
                rank.with(specificity).with_verified(is_verified),
                record,
                None,
                set_aside,
            );
        }
        Ok(())
    }

    /// Fetches the records of a slot that match. A failed read is noted with `rank`, and gives
    /// none.
    fn fetch(
        &mut self,
        &Slot { list, field, scope, lookup }: &Slot<'a, '_>,
        sought: &Sought,
        rank: Rank,
    ) -> Result<Vec<Record<'static>>, WouldBlock> {
        let mut records = Vec::new();
        let fetched = list.table.fetch(lookup.slot, self.wait, &mut |record| {
            let entry = &record.entry;
            if entry.field == field
                && entry.conditions.has_scope_of(&scope.conditions)
                && sought.is(&entry.target)
            {
                records.push(record.into_owned());
            }
        });
        match fetched {
            Ok(()) if records.is_empty() => {
                COUNTERS.own().false_hits.fetch_add(1, Relaxed);
                self.note(|| Step::FalseHit { list: list.rules.name.clone() });
            }
            Ok(()) => {}
            Err(FetchError::WouldBlock(cause)) => return Err(cause),
            Err(FetchError::Failed(cause)) => {
                records.clear();
                let rank = rank.with_verified(!list.contents(field).verified.is_empty());
                self.add_failed_read(list, rank, cause);
            }
        }
        COUNTERS.own().reads.fetch_add(1, Relaxed);
        Ok(records)
    }

    fn match_patterns(&mut self, asked @ (field, value): Asked) -> Result<(), WouldBlock> {
        let own = self.lists.of_field(field);
        if matches!(value, Value::Hash(_)) || matches!(value, Value::Address(it) if it.is_null()) {
            return Ok(());
        }
        if field == Field::Sender {
            self.note(|| Step::Patterns {
                texts: texts(value).iter().map(|it| lossy(it).into()).collect(),
            });
        }
        for list in &own.with_patterns {
            if matches!(self.skip, Some(Skip::Lists(set)) if set.contains(list)) {
                continue;
            }
            let (patterns, records) =
                (list.patterns(field).expect("it has some"), list.table.patterns());
            self.add_matching(asked, list, &patterns.set, |at| &records[patterns.positions[at]])?;
        }
        let (forms, sought) = (Form::RECIPIENT_PATTERN, Sought::RecipientPatterns);
        match own.contents.forms.meets(forms) {
            true => {
                self.probe(asked, field, &Probe { fingerprint: Lookup::PATTERNS, forms, sought })
            }
            false => Ok(()),
        }
    }

    /// Adds the patterns of the set that match, in the order of their lines. `record_at` gives the
    /// record for a position in the set.
    fn add_matching<'r>(
        &mut self,
        (field, value): Asked,
        list: &'a List,
        set: &PatternSet,
        record_at: impl Fn(usize) -> &'r Record<'static>,
    ) -> Result<(), WouldBlock> {
        let (texts, mut positions) = (texts(value), Vec::new());
        let mut found: Vec<(usize, &[u8])> = Vec::new();
        for (number, text) in texts.iter().enumerate() {
            set.matches(text, self.wait, &mut positions)?;
            if number > 0 && matches!(value, Value::Address(_)) {
                positions.retain(|&position| !set.keeps_to_first_spelling(position));
            }
            found.extend(positions.drain(..).map(|position| (position, &**text)));
        }
        found.sort_by_key(|(position, _)| *position);
        let least_texts = if let Value::Domain(_) = value { texts.len() } else { 1 };
        for same in
            found.chunk_by(|one, other| one.0 == other.0).filter(|it| it.len() >= least_texts)
        {
            let ((position, text), record) = (same[0], record_at(same[0].0));
            let Entry { target: Target::Pattern(pattern), conditions, effect, .. } = &record.entry
            else {
                continue;
            };
            if field == Field::Client && matches!(value, Value::Ip(_)) && !spells_address(pattern) {
                continue;
            }
            let Some(recipient) = self.scopes.recipient_rank(conditions) else {
                let reason = Reason::OtherConditions;
                self.note(|| Step::SetAside { citation: list.cite(record), reason });
                continue;
            };
            let Some(tier) = self.scopes.tier(list, recipient) else { continue };
            let role = list.role_of(effect);
            let specificity = match (pattern, role) {
                (Pattern::Text(_), _) if field == Field::Name => Specificity::EXACT,
                (_, Role::Block) => Specificity::BlockPattern,
                (_, Role::Allow | Role::Stop) => Specificity::AllowPattern,
            };
            let is_cited = role == Role::Block && matches!(pattern, Pattern::Regex(_));
            let part = is_cited.then(|| set.matched_part(position, text));
            let part = part.filter(|part| !part.is_empty() && part.len() < text.len());
            self.add(list, Rank::new(tier, specificity, conditions), record.clone(), part, None);
        }
        Ok(())
    }

    fn add(
        &mut self,
        list: &'a List,
        mut rank: Rank,
        record: Record<'static>,
        matched: Option<String>,
        set_aside: Option<Reason>,
    ) {
        let (role, step) =
            (list.role_of(&record.entry.effect), self.trace.as_ref().map_or(0, Vec::len));
        rank.tier.is_final |= list.table.is_final(record.source);
        self.candidates.push(Candidate {
            list,
            rank,
            role,
            record,
            matched,
            set_aside,
            step,
            is_pending: false,
        });
    }

    fn add_failed_read(&mut self, list: &'a List, rank: Rank, cause: String) {
        COUNTERS.own().failed_reads.fetch_add(1, Relaxed);
        self.note(|| Step::ReadFailed { list: list.rules.name.clone(), cause: cause.clone() });
        self.failed_reads.push(FailedRead { list, rank, cause });
    }

    #[inline(always)]
    fn note(&mut self, step: impl FnOnce() -> Step) {
        if let Some(trace) = &mut self.trace {
            trace.push(step());
        }
    }

    #[inline(always)]
    fn note_fact(&mut self, fact: &Fact, inner: Option<&Address>) {
        self.note(|| {
            let inner = inner.cloned().map(Value::Address);
            let value = inner.as_ref().unwrap_or(&fact.value);
            Step::Fact {
                field: fact.field,
                received: value.received().into(),
                canonical: value.canonical().into(),
                origin: fact.origin.clone(),
                is_unwrapped: inner.is_some(),
            }
        });
    }

    fn note_probe(&mut self, probe: &Probe) {
        let key = match probe.sought {
            Sought::Key(ranked, digest) if digest.kind() != HashKind::Sha1 => {
                ranked.key.to_string()
            }
            Sought::Network(address, length) => address.block(length.bits()).to_string(),
            Sought::Anyone => "*".into(),
            _ => return,
        };
        self.note(|| Step::Key { key, fingerprint: probe.fingerprint });
    }
}

/// Whether a `*` entry can match this value.
fn may_be_anyone(asked: Asked) -> bool {
    match asked {
        (Field::Sender, Value::Address(address)) => !address.is_null(),
        (Field::Sender, Value::Domain(_)) | (Field::Client, Value::Ip(_)) | (Field::Helo, _) => {
            true
        }
        _ => false,
    }
}

/// The rank of a `*` entry. For the client and the HELO name, it ranks as the entry for what its
/// condition names. Returns `None` if the scope names something else.
fn rank_of_anyone(field: Field, scope: &Scope, tier: Tier) -> Option<Rank> {
    let (specificity, rest) = match (field, &scope.conditions) {
        (Field::Sender, all) => (Specificity::Anyone, all.clone()),
        (Field::Client, Conditions { client: Some(block), helo, .. }) => {
            let rest = Conditions { helo: helo.clone(), ..Conditions::default() };
            (Specificity::of_network((*block).into()), rest)
        }
        (Field::Helo, Conditions { client: None, helo: Some(name), .. }) => {
            (Specificity::Domain { length: name.as_str().len() }, Conditions::default())
        }
        _ => return None,
    };
    Some(Rank::new(tier, specificity, &rest))
}

/// The texts that patterns are matched against.
fn texts<'v>(value: &'v Value) -> SmallVec<[Cow<'v, [u8]>; 2]> {
    let bytes = |text: Cow<'v, str>| match text {
        Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
        Cow::Owned(text) => Cow::Owned(text.into_bytes()),
    };
    match value {
        Value::Address(address) => address.spellings().into_iter().map(bytes).collect(),
        Value::Domain(name) => {
            UNRELATED_USERS.iter().map(|user| bytes(format!("{user}@{name}").into())).collect()
        }
        Value::Host(name) => smallvec![bytes(fold_case(name))],
        Value::Ip(address) => smallvec![bytes(address.to_string().into())],
        Value::Text(text) => smallvec![Cow::Borrowed(&**text)],
        Value::Hash(_) => SmallVec::new(),
    }
}

/// Whether a client pattern is about addresses, as `/^192\.0\.2\./` is. One for host names, such
/// as `/\d+\.\d+\.\d+/`, could match every address.
fn spells_address(pattern: &Pattern) -> bool {
    let Pattern::Regex(source) = pattern else { return false };
    let start = source.strip_prefix('^').map(|rest| rest.trim_start_matches(['(', '?', ':']));
    start.is_some_and(|start| start.starts_with(|c: char| c.is_ascii_digit()))
}

/// Why an entry for a domain does not cover this value, if it does not.
fn out_of_reach(target: &Target, needed: Reach) -> Option<Reason> {
    let (Target::Key(_, reach) | Target::Hash(_, reach)) = target else { return None };
    match (reach, needed) {
        (Reach::Itself, Reach::Subdomains) => Some(Reason::DomainAlone),
        (Reach::Subdomains, Reach::Itself) => Some(Reason::SubdomainsAlone),
        _ => None,
    }
}
