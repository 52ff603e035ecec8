//! What a DNS zone lists: the blocks of its own lists, less the allows of all lists.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};

use super::candidate::Matches;
use super::list::List;
use super::list_set::ListSet;
use super::probe::{Scopes, for_each_block_group};
use super::resolve::resolve;
use super::route::Route;
use super::search::{Search, Skip};
use super::trace::Role;
use crate::action::Action;
use crate::address::KeyKind;
use crate::entry::{Dataset, DatasetKind, Effect, Field, Listing, Target};
use crate::index::{Lookup, Record, ScopeKey};
use crate::mail::{Client, Fact, Mail, Value};
use crate::verdict::{Decision, Finding, Outcome, Unknown, printable};
use crate::wait::{Wait, WouldBlock};

/// The most listings in one answer. This many fit into a reply over TCP, whatever their texts.
const MAX_LISTINGS: usize = 100;

/// The lists that one zone publishes.
pub struct ZoneLists {
    own: ListSet,
    /// Some list outside the zone has entries, which may be allows.
    has_others: bool,
}

/// One DNS query: its subject as a fact of each field that is to answer.
#[derive(Clone, Copy)]
pub struct ZoneQuery<'a> {
    pub facts: &'a [Fact<'a>],
    /// The subzone that was asked. It is empty for the zone itself.
    pub subzone: &'a str,
    pub wants_text: bool,
}

impl ZoneLists {
    pub fn new(all: &ListSet, is_published: impl Fn(&List) -> bool) -> Self {
        let mut others = all.lists().iter().filter(|list| !is_published(list));
        let has_others = others.any(|list| !list.fields().is_empty());
        Self { own: all.only(is_published), has_others }
    }

    pub fn own(&self) -> &ListSet {
        &self.own
    }

    /// Starts to fetch the memory that a look-up of the address will read: one cache line for each
    /// prefix length in use.
    #[inline]
    pub fn prefetch(&self, field: Field, address: IpAddr) {
        let contents = &self.own.of_field(field).contents;
        let Ok(()) = for_each_block_group::<Infallible>(contents, address.into(), |_, keys| {
            for &key in keys {
                self.own.prefetch(field, &Lookup::new(field, key, ScopeKey::NONE));
            }
            Ok(())
        });
    }

    /// Returns the decision, without exemptions, and a listing for each block that stands,
    /// strongest first.
    ///
    /// `all` is the set that this was made from. Its other lists are asked only after a hit, so
    /// that not even the time of a reply tells what they hold.
    #[inline]
    pub fn look_up(
        &self,
        all: &ListSet,
        query: ZoneQuery,
        wait: Wait,
    ) -> Result<(Decision, Vec<Listing>), WouldBlock> {
        let mut found = search(&self.own, None, query.facts, wait)?;
        if found.is_empty() {
            return Ok(Default::default());
        }
        if self.has_others {
            found = self.with_others(found, all, query.facts, wait)?;
        }
        Ok(self.conclude(all, found, query))
    }

    /// Adds the matches of the lists outside the zone to those of its own.
    fn with_others<'a>(
        &self,
        mut found: Vec<Matches<'a>>,
        all: &'a ListSet,
        facts: &[Fact<'a>],
        wait: Wait,
    ) -> Result<Vec<Matches<'a>>, WouldBlock> {
        // Any list may reveal the mailbox behind a hash, which all of them are then asked for.
        if facts.iter().any(|fact| matches!(fact.value, Value::Hash(_))) {
            return search(all, None, facts, wait);
        }
        for other in search(all, Some(Skip::Lists(&self.own)), facts, wait)? {
            match found.iter_mut().find(|own| own.fact.field == other.fact.field) {
                Some(own) => {
                    own.candidates.extend(other.candidates);
                    own.failed_reads.extend(other.failed_reads);
                }
                None => found.push(other),
            }
        }
        Ok(found)
    }

    /// Applies the rules to the matches, and makes a listing of each block that stands.
    fn conclude(
        &self,
        all: &ListSet,
        mut found: Vec<Matches>,
        query: ZoneQuery,
    ) -> (Decision, Vec<Listing>) {
        let mut blocks = Vec::new();
        for matches in &mut found {
            matches.candidates.retain(|candidate| match candidate.role {
                Role::Allow => true,
                _ if self.own.contains(candidate.list) => candidate
                    .list
                    .dataset_of(&candidate.record)
                    .subzones()
                    .any(|it| it == query.subzone),
                role => role == Role::Stop,
            });
            matches.set_aside(&all.site);
            let counting =
                || matches.candidates.iter().filter(|candidate| candidate.set_aside.is_none());
            let allows = counting().filter(|candidate| {
                candidate.role == Role::Allow
                    && candidate.verified().is_none()
                    && !candidate.only_logs()
            });
            let top_allow = allows.map(|candidate| candidate.rank).max();
            for candidate in counting().filter(|candidate| candidate.role == Role::Block) {
                // The decision names one block for each list, but a zone file answers with every
                // matching line that no allow outranks.
                let is_zone_line =
                    candidate.record.entry.zone_value.is_some() && Some(candidate.rank) > top_allow;
                let subject =
                    query.wants_text.then(|| subject(&matches.fact.value, &candidate.record));
                let listing = candidate.list.listing(&candidate.record, subject.as_deref());
                let line = candidate.list.cited_line(candidate.record.line);
                // Without a line, only its key tells an entry from the others of its source.
                let place = (candidate.record.source, line, (line == 0).then(|| candidate.key()));
                blocks.push((matches.fact.field, candidate.list, place, is_zone_line, listing));
            }
        }
        let mut decision = resolve(found, &Mail::of(query.facts), &all.site).settle(None, all);
        let mut listings = Vec::new();
        for (field, list, (source, line, key), is_zone_line, listing) in blocks {
            let stands = |Finding { hit, outcome }: &&Finding| {
                let cited = &hit.citation;
                matches!(outcome, Outcome::Applied | Outcome::Outweighed)
                    && (hit.field, &cited.list) == (field, &list.rules.name)
                    && (is_zone_line
                        || cited.line == line
                            && key.is_none_or(|key| key == hit.key)
                            && cited.source == list.table.source_name(source))
            };
            let finding = decision.findings.iter().find(stands);
            listings.extend(finding.map(|it| (Reverse(it.hit.action), listing)));
        }
        listings.sort_by_key(|(action, _)| *action);
        // Clients take any answer for a listing, so the block cannot be softened to a deferral.
        if all.awaits_allow_list && !listings.is_empty() {
            let cause = "an allow list has not loaded yet".into();
            decision.unknown = Some(Unknown { cause, is_accepted: false });
        }
        (decision, listings.into_iter().take(MAX_LISTINGS).map(|it| it.1).collect())
    }
}

#[inline]
fn search<'a>(
    lists: &'a ListSet,
    skip: Option<Skip>,
    facts: &[Fact<'a>],
    wait: Wait,
) -> Result<Vec<Matches<'a>>, WouldBlock> {
    // `* client=` entries are filed under the client's network.
    let address = facts.iter().find(|it| it.field == Field::Client).and_then(|it| match it.value {
        Value::Ip(address) => Some(address),
        _ => None,
    });
    let scopes = Scopes::new(lists, &Client { address, ..Client::default() }, Route::default());
    let (mut search, mut found) = (Search::new(lists, &scopes, wait), Vec::new());
    search.skip = skip;
    facts.iter().try_for_each(|fact| search.look_up(fact, None, &mut found))?;
    Ok(found)
}

/// What `$` stands for in a TXT template: the listed domain, or else what was asked. It is never
/// the mailbox behind a hash.
fn subject(asked: &Value, record: &Record) -> String {
    let kind = record.entry.zone_value.as_ref().map(|value| value.kind);
    match (asked, &record.entry.target) {
        (Value::Ip(_), Target::Network(network)) if kind == Some(DatasetKind::Names) => {
            let (width, bits) = if network.is_ipv4() { (8, 32) } else { (4, 128) };
            let label = |number: u8| {
                let value = (network.ends().0 >> (bits - number * width)) & ((1 << width) - 1);
                if network.is_ipv4() { value.to_string() } else { format!("{value:x}") }
            };
            (1..=network.prefix_len() / width).rev().map(label).collect::<Vec<_>>().join(".")
        }
        (_, Target::Key(key, _)) if key.kind() == KeyKind::Domain => key.as_str().into(),
        (Value::Hash(digest), _) => digest.dns_label(),
        (Value::Domain(name), _) => name.to_string(),
        _ => asked.received().into(),
    }
}

impl List {
    /// The DNS answer for one of the list's blocks. Without a `subject` for `$`, the text is left
    /// empty.
    pub fn listing(&self, record: &Record, subject: Option<&str>) -> Listing {
        let rules = &self.rules;
        let (action, own_reply) = match &record.entry.effect {
            Effect::Access(action, reply) => (*action, &*reply.text),
            _ => (rules.action, ""),
        };
        // Like its reply texts, the values of somebody else's list are not passed on.
        let value = record.entry.zone_value.as_ref().filter(|_| self.is_trusted());
        let complete = |value| self.zone.complete(value, record.source).0;
        let list_code = rules.dns_code.filter(|_| action == rules.action);
        let code = value.and_then(complete).or(list_code).unwrap_or(default_code(action));
        let dataset = value.map(|_| self.dataset_of(record));
        let text = subject.map(|subject| {
            let own = value.zip(dataset).map(|(value, dataset)| {
                dataset.expand(self.zone.complete(value, record.source).1, subject)
            });
            let shared = rules.dns_text.as_deref().unwrap_or_default();
            let template =
                [own_reply, shared, &rules.reply.text].into_iter().find(|it| !it.is_empty());
            match (own, template) {
                (Some(own), _) if !own.is_empty() => own,
                (_, Some(template)) => Dataset::default().expand(&printable(template), subject),
                (Some(none), _) => none,
                (None, None) => format!("Listed ({action})"),
            }
        });
        Listing { code, text: text.unwrap_or_default(), ttl: dataset.and_then(|it| it.ttl) }
    }
}

/// The default A record for an action. Clients' rules name these numbers, so they never change.
fn default_code(action: Action) -> Ipv4Addr {
    let last = match action {
        Action::Reject => 2,
        Action::Discard => 3,
        Action::Defer => 4,
        Action::Quarantine => 5,
        Action::Tag | Action::Log => 6,
    };
    Ipv4Addr::new(127, 0, 0, last)
}
