//! From a recipient as written to the mailboxes that it leads to, in Postfix's order of look-ups.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::{SmallVec, smallvec};

use super::list::List;
use super::list_set::ListSet;
use super::route::{ListReadError, Name, RecipientRank, Route};
use super::search::COUNTERS;
use super::trace::Step;
use crate::action::Action;
use crate::address::{Address, Key, KeyKind};
use crate::entry::Field;
use crate::index::{Alias, AliasKind, FetchError, Form};
use crate::verdict::{Decision, Outcome, Verdict};
use crate::wait::{Wait, WouldBlock};

/// The default of Postfix's `virtual_alias_recursion_limit`.
const MAX_HOPS: usize = 1000;
/// The most names on all routes of one recipient together.
const MAX_NAMES: usize = 50_000;
/// A larger expansion moves to a thread that may wait, since it would hold up other connections.
const MAX_QUICK_NAMES: usize = 64;
/// A longer extension is not passed on, so that no chain of aliases makes it grow for ever.
const MAX_EXTENSION_BYTES: usize = 256;

/// A recipient with its aliases expanded: one route for each mailbox that it leads to.
#[derive(Default)]
pub struct Recipient {
    /// The names of all routes, back to back.
    names: SmallVec<[Name; 4]>,
    /// Where each route but the first begins in `names`.
    starts: Vec<usize>,
    /// Set if an alias table could not be read. The only route is then the address as written.
    failed_read: Option<ListReadError>,
}

/// Why an expansion has not been finished.
enum Unfinished {
    WouldBlock(WouldBlock),
    FailedRead(ListReadError),
    /// The aliases expand beyond our limits. The mail server defers such mail itself, unless its own are higher.
    TooLarge,
}

/// An address on a route.
struct Hop<'a> {
    address: Cow<'a, Address<'a>>,
    /// The kinds of alias that apply to it.
    kinds: &'static [AliasKind],
}

/// The row of an alias table that applies to an address.
struct Row<'l> {
    table: &'l List,
    alias: Alias<'static>,
    matched: Matched,
}

/// Which form of the address a row was found under.
#[derive(Clone, Copy, PartialEq)]
enum Matched {
    Whole,
    WithoutExtension,
    Domain,
}

const BOTH_KINDS: &[AliasKind] = &[AliasKind::Virtual, AliasKind::Local];

/// The depth-first search that expands one recipient.
struct Expansion<'l, 't> {
    lists: &'l ListSet,
    wait: Wait,
    trace: Option<&'t mut Vec<Step>>,
    /// The names on the route that is being followed.
    names: SmallVec<[Name; 4]>,
    /// The addresses on that route that an alias has replaced. Each is replaced once at most, which
    /// ends every loop.
    replaced: SmallVec<[(Key<'static>, AliasKind); 2]>,
}

impl ListSet {
    /// Expands the recipient's aliases. `trace` gets a step for each.
    pub(super) fn expand(
        &self,
        address: Option<&Address>,
        wait: Wait,
        trace: Option<&mut Vec<Step>>,
    ) -> Result<Recipient, WouldBlock> {
        let Some(address) = address else { return Ok(Recipient::default()) };
        let (names, replaced) = Default::default();
        let mut expansion = Expansion { lists: self, wait, trace, names, replaced };
        let failed_read = match expansion.run(address) {
            Ok(recipient) => return Ok(recipient),
            Err(Unfinished::WouldBlock(cause)) => return Err(cause),
            Err(Unfinished::FailedRead(cause)) => Some(cause),
            Err(Unfinished::TooLarge) => None,
        };
        if let Some(trace) = expansion.trace.take() {
            trace.retain(|step| !matches!(step, Step::Alias { .. } | Step::Extension { .. }));
            let too_large = "it leads through too many aliases, or to too many mailboxes";
            let cause = failed_read.as_ref().map_or(too_large.into(), ToString::to_string);
            trace.push(Step::NotExpanded { cause });
        }
        Ok(Recipient { failed_read, ..self.as_written(address) })
    }

    /// The recipient as written, without any look-up.
    pub(super) fn as_written(&self, address: &Address) -> Recipient {
        let (names, replaced) = Default::default();
        let mut expansion =
            Expansion { lists: self, wait: Wait::Never, trace: None, names, replaced };
        expansion.add_names(address);
        if let Some((user, _)) = address.without_extension(&self.site.recipients.delimiter) {
            expansion.add_names(&user);
        }
        Recipient { names: expansion.names, ..Recipient::default() }
    }
}

impl Recipient {
    /// The routes, of which there is at least one.
    pub fn routes(&self) -> impl Iterator<Item = Route<'_>> {
        let (starts, failed_read) = (self.starts.iter().copied(), self.failed_read.as_ref());
        let ends = starts.clone().chain([self.names.len()]);
        let route = move |(start, end)| Route { names: &self.names[start..end], failed_read };
        std::iter::once(0).chain(starts).zip(ends).map(route)
    }

    /// Its route, unless it has several.
    pub fn only_route(&self) -> Option<Route<'_>> {
        self.routes().next().filter(|_| self.starts.is_empty())
    }

    /// The route for which `decide` gives the mildest decision, or the first of several such.
    pub fn mildest(
        &self,
        mut decide: impl FnMut(Route) -> Result<Decision, WouldBlock>,
    ) -> Result<Route<'_>, WouldBlock> {
        if let Some(route) = self.only_route() {
            return Ok(route);
        }
        let mut mildest = None;
        for route in self.routes() {
            match Severity::of(&decide(route)?) {
                Severity::Passes => return Ok(route),
                own if mildest.as_ref().is_none_or(|(least, _)| own < *least) => {
                    mildest = Some((own, route));
                }
                _ => {}
            }
        }
        Ok(mildest.expect("there is at least one").1)
    }
}

/// How hard a decision is on the mail, mildest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Passes,
    /// It waits for the message, or for a check of its sender.
    Waits,
    /// A read has failed, so it may still be a pass.
    Unknown,
    Blocks(Action),
}

impl Severity {
    fn of(decision: &Decision) -> Self {
        match decision.verdict() {
            _ if !decision.wanted.is_empty() => Self::Waits,
            Verdict::Block(hit) => Self::Blocks(hit.action),
            Verdict::Unknown(_) => Self::Unknown,
            Verdict::Pass if decision.findings.iter().any(|it| it.outcome == Outcome::Pending) => {
                Self::Waits
            }
            Verdict::Pass => Self::Passes,
        }
    }
}

impl<'l> Expansion<'l, '_> {
    fn run(&mut self, written: &Address) -> Result<Recipient, Unfinished> {
        let address = match written.without_batv() {
            Some(inner) => {
                self.add_names(written);
                Cow::Owned(inner)
            }
            None => Cow::Borrowed(written),
        };
        let first = Some(Hop { address, kinds: BOTH_KINDS });
        // The hops to follow, each with the lengths of `names` and `replaced` before it. `None` is
        // a target without an address.
        let mut waiting: SmallVec<[_; 2]> = smallvec![(first, self.names.len(), 0)];
        let mut recipient = Recipient::default();
        while let Some((hop, names, replaced)) = waiting.pop() {
            self.names.truncate(names);
            self.replaced.truncate(replaced);
            let targets = hop.map_or(Ok(SmallVec::new()), |hop| self.follow(&hop))?;
            let (names, replaced) = (self.names.len(), self.replaced.len());
            let size = recipient.names.len() + names + waiting.len() + targets.len();
            let routes = recipient.starts.len() + waiting.len() + targets.len();
            if routes > Alias::MAX_MAILBOXES || replaced > MAX_HOPS || size > MAX_NAMES {
                return Err(Unfinished::TooLarge);
            } else if size > MAX_QUICK_NAMES && self.wait == Wait::Never {
                return Err(Unfinished::WouldBlock(WouldBlock::Work));
            } else if targets.is_empty() {
                recipient.starts.extend(Some(recipient.names.len()).filter(|&start| start > 0));
                match waiting.is_empty() {
                    true => recipient.names.extend(self.names.drain(..)),
                    false => recipient.names.extend(self.names.iter().cloned()),
                }
            }
            waiting.extend(targets.into_iter().rev().map(|hop| (hop, names, replaced)));
        }
        Ok(recipient)
    }

    /// Adds the address's names to the route, and returns its alias targets. A mailbox has none.
    fn follow<'a>(&mut self, hop: &Hop) -> Result<SmallVec<[Option<Hop<'a>>; 1]>, Unfinished> {
        let (address, key) = (&*hop.address, hop.address.key());
        let split = address.without_extension(&self.lists.site.recipients.delimiter);
        let has_been = |kind| self.replaced.iter().any(|it| it.0 == key && it.1 == kind);
        let is_new = !BOTH_KINDS.iter().copied().any(has_been);
        let mut kinds = hop.kinds.iter().copied().filter(|&kind| !has_been(kind));
        let user = split.as_ref().map(|(user, _)| user);
        let row = kinds.find_map(|kind| self.row(address, user, kind).transpose()).transpose()?;
        drop(kinds);
        if is_new {
            self.add_names(address);
        }
        if let Some((user, extension)) = split.as_ref().filter(|_| is_new)
            && match row.as_ref().map(|row| row.matched) {
                Some(Matched::Whole) => false,
                // `ann-marie@` may be a mailbox, but `ann+shop@` is a tag, entries or not.
                _ if extension.starts_with('+') => true,
                _ if self.is_listed_mailbox(&key)? => false,
                Some(Matched::WithoutExtension) => true,
                _ => self.is_listed_mailbox(&user.key())? || !self.has_entries(&key)?,
            }
        {
            self.add_names(user);
            if let Some(trace) = self.trace.as_mut().filter(|_| !extension.starts_with('+')) {
                let (address, user) = (address.parsed().into(), user.parsed().into());
                trace.push(Step::Extension { address, user });
            }
        }
        let Some(row) = row else { return Ok(SmallVec::new()) };
        let (local, extension) = match &split {
            Some((user, extension)) if row.matched == Matched::WithoutExtension => {
                let is_passed_on =
                    row.alias.kind == AliasKind::Virtual && extension.len() <= MAX_EXTENSION_BYTES;
                (user.local(), if is_passed_on { extension.as_str() } else { "" })
            }
            _ => (address.local(), ""),
        };
        let target = |text| self.target(text, row.alias.kind, (&local, extension), address);
        let targets: SmallVec<[_; 1]> = row.alias.targets.lines().map(target).collect();
        if let Some(trace) = &mut self.trace {
            let name = |hop: &Option<Hop>| Some(hop.as_ref()?.address.parsed().into());
            trace.push(Step::Alias {
                alias: address.parsed().into(),
                targets: targets.iter().map(name).collect(),
                source: row.table.table.source_name(row.alias.source),
                line: row.table.cited_line(row.alias.line),
            });
        }
        self.replaced.push((key.into_owned(), row.alias.kind));
        Ok(targets)
    }

    /// Builds the hop for one target of the row for `alias`. Returns `None` for a command or a
    /// file.
    fn target<'a>(
        &self,
        text: &str,
        kind: AliasKind,
        (own_local, extension): (&str, &str),
        alias: &Address,
    ) -> Option<Hop<'a>> {
        let rules = &self.lists.site.recipients;
        let name = text.strip_prefix('\\').unwrap_or(text);
        let (local, domain) = name.rsplit_once('@')?;
        let local = if local.is_empty() { own_local.into() } else { Address::unquote(local) };
        let is_bare = domain.is_empty();
        let domain =
            if is_bare { rules.origin.as_deref().unwrap_or(alias.domain()) } else { domain };
        let stays_here =
            is_bare && rules.origin.is_none() || rules.local_domains.iter().any(|it| it == domain);
        let kinds = match kind {
            AliasKind::Local if name != text => &[],
            // Local delivery hands back to the virtual tables only what it forwards.
            AliasKind::Local if stays_here => &[AliasKind::Local][..],
            _ => BOTH_KINDS,
        };
        let address =
            Address::from_unquoted(&[&local, extension, "@", domain].concat()).into_owned();
        Some(Hop { address: Cow::Owned(address), kinds })
    }

    /// Finds the first row for the address. `user` is the address without its extension.
    fn row(
        &self,
        address: &Address,
        user: Option<&Address>,
        kind: AliasKind,
    ) -> Result<Option<Row<'l>>, Unfinished> {
        let (rules, tables) = (&self.lists.site.recipients, &self.lists.aliases);
        if tables.is_empty() {
            return Ok(None);
        }
        let (domain, is_virtual) = (address.domain(), kind == AliasKind::Virtual);
        let has_bare_names = |it: &List| it.contents(Field::Sender).forms.meets(Form::LOCAL_PART);
        let takes_bare_names = tables.iter().any(has_bare_names)
            && (rules.is_local(domain) || is_virtual && rules.origin.as_deref() == Some(domain));
        let forms = || {
            let user = user.map(|user| (user, Matched::WithoutExtension));
            std::iter::once((address, Matched::Whole)).chain(user)
        };
        let mailboxes = forms().filter(|_| is_virtual).map(|(it, matched)| (it.key(), matched));
        let bare_names = (forms().filter(|_| takes_bare_names))
            .filter_map(|(it, matched)| Some((it.local_parts().into_iter().next()?, matched)));
        let domain = address.domains().take(is_virtual.into()).map(|key| (key, Matched::Domain));
        for (key, matched) in mailboxes.chain(bare_names).chain(domain) {
            for table in tables {
                let found = Alias::find(table.table(), &key, kind, self.wait);
                if let Some(Alias { key, kind, targets, source, line }) =
                    checked_read(table, found)?
                {
                    let (key, targets) = (key.into_owned(), targets.into_owned().into());
                    let alias = Alias { key, kind, targets, source, line };
                    return Ok(Some(Row { table, alias, matched }));
                }
            }
        }
        Ok(None)
    }

    fn is_listed_mailbox(&self, key: &Key) -> Result<bool, Unfinished> {
        for table in &self.lists.mailboxes {
            let found = Alias::find(table.table(), key, AliasKind::Virtual, self.wait);
            if checked_read(table, found)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the settings or some entry name just this mailbox.
    fn has_entries(&self, key: &Key) -> Result<bool, Unfinished> {
        for list in self.lists.lists() {
            if list.rules.recipients.contains(key)
                || checked_read(list, list.table.names_recipient(key, self.wait))?
            {
                return Ok(true);
            }
        }
        Ok(self.lists.site.exempt.recipients.contains(key))
    }

    /// Adds the address and its domain to the route. A user of one local domain is the same user in
    /// all of them.
    fn add_names(&mut self, address: &Address) {
        let is_as_written = self.replaced.is_empty();
        self.add_name(address.key(), is_as_written);
        if let Some(domain) = address.domains().next() {
            self.add_name(domain, is_as_written);
        }
        let local_domains = &self.lists.site.recipients.local_domains;
        if local_domains.iter().any(|domain| domain == address.domain()) {
            for domain in local_domains.iter().filter(|domain| *domain != address.domain()) {
                let text = [&address.local(), "@", domain].concat();
                self.add_name(Address::from_unquoted(&text).key(), false);
            }
        }
    }

    fn add_name(&mut self, key: Key, is_as_written: bool) {
        if self.names.iter().all(|name| name.key != key) {
            let rank = match key.kind() {
                KeyKind::Domain => RecipientRank::Domain,
                _ => RecipientRank::Mailbox { position: Reverse(self.names.len()) },
            };
            self.names.push(Name { key: key.into_owned(), rank, is_as_written });
        }
    }
}

fn checked_read<T>(list: &List, result: Result<T, FetchError>) -> Result<T, Unfinished> {
    result.map_err(|error| match error {
        FetchError::WouldBlock(cause) => Unfinished::WouldBlock(cause),
        FetchError::Failed(cause) => {
            COUNTERS.own().failed_reads.fetch_add(1, Relaxed);
            Unfinished::FailedRead(list.read_error(&cause))
        }
    })
}
