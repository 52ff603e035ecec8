//! The flow of a decision. Every protocol and command comes through here.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;

use super::candidate::Matches;
use super::disposition::{MessageDecision, RecipientGroup};
use super::evidence::{Evidence, Truth};
use super::list::List;
use super::list_set::ListSet;
use super::probe::{Scopes, for_each_key};
use super::recipient::Recipient;
use super::resolve::{Resolution, resolve};
use super::route::{RecipientRank, Route};
use super::search::{Search, Skip};
use super::trace::{Reason, Role, Step};
use crate::address::{Address, Digest, Sha256Batch};
use crate::entry::{Entry, Field, FieldSet, Verified};
use crate::index::Lookup;
use crate::mail::{Fact, Mail, Value};
use crate::verdict::Decision;
use crate::wait::{Wait, WouldBlock};

/// How many facts [`ListSet::decide_each`] hashes together: enough to keep a disk busy, and few
/// enough to stay in the processor's cache.
const BATCH: usize = 256;
/// After this many hits in a batch, reads wait at once instead of first trying not to.
const HITS_BEFORE_WAITING: usize = 4;

impl ListSet {
    /// The verdict for one recipient, or for none in particular.
    #[inline]
    pub fn decide(
        &self,
        mail: &Mail,
        recipient: Option<&Address>,
        wait: Wait,
    ) -> Result<Decision, WouldBlock> {
        // Where no entry names a recipient, clean mail needs no look at its aliases.
        let mut for_all = None;
        if self.requirements().by_recipient.is_empty()
            && for_all.insert(self.look_up_all(mail, Route::default(), wait)?).is_empty()
        {
            return Ok(Decision::default());
        }
        let recipient = self.expand(recipient, wait, None)?;
        let route = self.route_for(mail, &recipient, wait)?;
        let found = for_all.map_or_else(|| self.look_up_all(mail, route, wait), Ok)?;
        Ok(self.conclude(found, mail, route))
    }

    /// [`Self::decide`], on a thread that may wait.
    pub fn decide_waiting(&self, mail: &Mail, recipient: Option<&Address>) -> Decision {
        self.decide(mail, recipient, Wait::Allowed).expect("it may wait")
    }

    /// Picks the route that decides. An alias with several mailboxes gets the mildest of their
    /// verdicts.
    #[inline]
    fn route_for<'r>(
        &self,
        mail: &Mail,
        recipient: &'r Recipient,
        wait: Wait,
    ) -> Result<Route<'r>, WouldBlock> {
        recipient
            .mildest(|route| Ok(self.conclude(self.look_up_all(mail, route, wait)?, mail, route)))
    }

    #[inline]
    fn look_up_all<'a>(
        &'a self,
        mail: &Mail<'a>,
        route: Route,
        wait: Wait,
    ) -> Result<Vec<Matches<'a>>, WouldBlock> {
        let scopes = Scopes::new(self, &mail.client, route);
        self.look_up(
            &mut Search::new(self, &scopes, wait),
            mail,
            self.requirements().selection.fields,
        )
    }

    /// Looks up the mail's facts in these fields. The client's facts are left out if it is a relay,
    /// which only passes on the mail of others.
    #[inline]
    fn look_up<'a>(
        &'a self,
        search: &mut Search<'a, '_>,
        mail: &Mail<'a>,
        fields: FieldSet,
    ) -> Result<Vec<Matches<'a>>, WouldBlock> {
        let mut found = Vec::new();
        if (fields.contains(Field::Client) || fields.contains(Field::Helo))
            && !self.site.is_relayed(&mail.client)
        {
            for fact in mail.client.facts().filter(|fact| fields.contains(fact.field)) {
                search.look_up(&fact, None, &mut found)?;
            }
        }
        for fact in mail.facts.iter().filter(|fact| fields.contains(fact.field)) {
            search.look_up(fact, None, &mut found)?;
        }
        found.iter_mut().for_each(|matches| matches.set_aside(&self.site));
        Ok(found)
    }

    /// Turns the matches into a decision.
    #[inline]
    fn conclude(&self, found: Vec<Matches>, mail: &Mail, route: Route) -> Decision {
        if found.is_empty() && route.failed_read.is_none() {
            return Decision::default();
        }
        let exempt = &self.site.exempt;
        let exemption = exempt.of_client(&mail.client).or_else(|| exempt.of_recipient(route));
        self.resolve_for(found, mail, route).settle(exemption, self)
    }

    /// Applies the rules, and makes the result uncertain if the recipient's aliases could not be
    /// read.
    fn resolve_for(&self, found: Vec<Matches>, mail: &Mail, route: Route) -> Resolution {
        let is_alike_for_all = found.is_empty() && self.requirements().by_recipient.is_empty();
        let resolution = resolve(found, mail, &self.site);
        match route.failed_read {
            Some(error) if !is_alike_for_all => resolution.without_mailbox(error),
            _ => resolution,
        }
    }

    /// [`Self::decide`], with a record of each step, for `explain`. It may wait.
    pub fn trace(&self, mail: &Mail, recipient: Option<&Address>) -> (Decision, Vec<Step>) {
        let mut steps = Vec::new();
        let recipient = self.expand(recipient, Wait::Allowed, Some(&mut steps));
        let recipient = recipient.expect("it may wait");
        let route = self.route_for(mail, &recipient, Wait::Allowed).expect("it may wait");
        if let (None, Some(mailbox)) = (recipient.only_route(), route.mailbox()) {
            steps.push(Step::Mildest { mailbox: mailbox.to_string() });
        }
        let scopes = Scopes::new(self, &mail.client, route);
        let for_others =
            self.lists().iter().filter(|list| scopes.tier(list, RecipientRank::Any).is_none());
        let mut search = Search::new(self, &scopes, Wait::Allowed);
        steps
            .extend(for_others.map(|list| Step::OtherRecipients { list: list.rules.name.clone() }));
        search.trace = Some(steps);
        let mut fields = self.requirements().selection.fields;
        fields.insert(Field::Sender);
        let found = self.look_up(&mut search, mail, fields).expect("it may wait");
        let mut steps = search.trace.unwrap_or_default();
        let evidence = Evidence::new(mail, &self.site);
        let all = found.iter().flat_map(|matches| {
            matches.candidates.iter().map(move |candidate| (matches, candidate))
        });
        for (matches, candidate) in all.rev() {
            let citation = candidate.list.cite(&candidate.record);
            let lack_of_proof = match (evidence.holds(matches, candidate), candidate.verified()) {
                (Truth::No, Some(Verified::No)) => Some(Reason::NoForgery),
                (Truth::No, _) => Some(Reason::Unproven),
                _ => None,
            };
            let step = match candidate.set_aside.clone().or(lack_of_proof) {
                Some(reason) => Step::SetAside { citation, reason },
                None => Step::Match { citation, role: candidate.role },
            };
            steps.insert(candidate.step, step);
        }
        (self.conclude(found, mail, route), steps)
    }

    /// Whether any entry matches the mail, apart from those in the same index slot as this entry.
    pub fn matches_beyond(
        &self,
        (list, entry): (&List, &Entry),
        mail: &Mail,
        recipient: Option<&Address>,
    ) -> bool {
        let recipient = recipient.map(|address| self.as_written(address)).unwrap_or_default();
        let scopes = Scopes::new(self, &mail.client, recipient.only_route().unwrap_or_default());
        let mut search = Search::new(self, &scopes, Wait::Allowed);
        search.skip = Some(Skip::Slot(list, entry));
        !self
            .look_up(&mut search, mail, self.requirements().selection.fields)
            .expect("it may wait")
            .is_empty()
    }

    /// [`Self::decide`] for each recipient. What cannot differ between them is looked up once.
    pub fn decide_message(
        &self,
        mail: &Mail,
        recipients: &[Address],
        wait: Wait,
    ) -> Result<MessageDecision, WouldBlock> {
        let look_up = |route: Route, fields| {
            let scopes = Scopes::new(self, &mail.client, route);
            self.look_up(&mut Search::new(self, &scopes, wait), mail, fields)
        };
        let (requirements, exempt) = (self.requirements(), &self.site.exempt);
        let by_recipient = requirements.by_recipient;
        let common =
            look_up(Route::default(), requirements.selection.fields.without(by_recipient))?;
        if common.is_empty() && by_recipient.is_empty() {
            return Ok(MessageDecision::default());
        }
        let common_resolution = resolve(common.clone(), mail, &self.site);
        let for_client = exempt.of_client(&mail.client);
        // The resolution for one route, or `None` if it is `common_resolution`.
        let own_resolution = |route: Route| {
            let mut own =
                if by_recipient.is_empty() { Vec::new() } else { look_up(route, by_recipient)? };
            Ok((!own.is_empty() || route.failed_read.is_some()).then(|| {
                own.extend(common.iter().cloned());
                own.sort_by_key(|matches| {
                    (matches.fact.origin.stage(), matches.fact.field != Field::Client)
                });
                self.resolve_for(own, mail, route)
            }))
        };
        // Recipients who fare alike share their findings, of which a sender can bring thousands.
        let mut alike = HashMap::<(Option<Resolution>, _), Vec<usize>>::new();
        let each = recipients.iter().map(Some).chain(recipients.is_empty().then_some(None));
        for (position, recipient) in each.enumerate() {
            let expanded = self.expand(recipient, wait, None)?;
            let route = expanded.mildest(|route| {
                let resolution =
                    own_resolution(route)?.unwrap_or_else(|| common_resolution.clone());
                Ok(resolution.settle(for_client.or(exempt.of_recipient(route)), self))
            })?;
            let own = own_resolution(route)?;
            let spared = for_client.is_none().then(|| exempt.of_recipient(route)).flatten();
            alike.entry((own, spared)).or_default().extend(recipient.map(|_| position));
        }
        let group = |((own, spared), recipients): ((Option<Resolution>, Option<_>), _)| {
            let (resolution, exemption) =
                (own.unwrap_or_else(|| common_resolution.clone()), for_client.or(spared));
            RecipientGroup {
                recipients,
                decision: resolution.settle(exemption, self),
                is_exempt: exemption.is_some(),
            }
        };
        let mut groups: Vec<_> = alike.into_iter().map(group).collect();
        groups.sort_by_key(|group| group.recipients.first().copied());
        Ok(MessageDecision { groups })
    }

    /// The domains of those senders whose proof could bear on the verdict for one of these
    /// recipients, whatever else the mail holds.
    pub fn domains_to_prove<'r>(
        &self,
        mail: &Mail,
        recipients: impl Iterator<Item = &'r Address<'r>>,
        wait: Wait,
    ) -> Result<HashSet<String>, WouldBlock> {
        let differ = self.requirements().by_recipient.contains(Field::Sender);
        let mut domains = HashSet::new();
        for recipient in recipients.filter(|_| differ).map(Some).chain([None]) {
            for route in self.expand(recipient, wait, None)?.routes() {
                let scopes = Scopes::new(self, &mail.client, route);
                let search = &mut Search::new(self, &scopes, wait);
                for matches in self.look_up(search, mail, FieldSet::of(Field::Sender))? {
                    let mut counting =
                        matches.candidates.iter().filter(|candidate| candidate.set_aside.is_none());
                    if counting.any(|candidate| {
                        candidate.role == Role::Allow || candidate.verified().is_some()
                    }) {
                        domains.extend(matches.domain().map(String::from));
                    }
                }
            }
        }
        Ok(domains)
    }

    /// Whether the client or all these recipients are exempt, so that nothing can block the mail.
    pub fn exempts(&self, mail: &Mail, recipients: &[Address]) -> bool {
        let exempt = &self.site.exempt;
        let is_exempt = |address| {
            let recipient = self.expand(Some(address), Wait::Never, None);
            let recipient = recipient.unwrap_or_else(|_| self.as_written(address));
            recipient.routes().any(|route| exempt.of_recipient(route).is_some())
        };
        exempt.of_client(&mail.client).is_some()
            || !recipients.is_empty() && recipients.iter().all(is_exempt)
    }

    /// Decides each of the mail's facts alone, and calls `each` with its position and decision, in
    /// order. The keys of many senders are hashed before any is probed, so that their waits for
    /// memory and for the disk overlap. It may wait.
    pub fn decide_each(
        &self,
        mail: &Mail,
        recipient: Option<&Address>,
        mut each: impl FnMut(usize, Decision),
    ) {
        let expanded = self.expand(recipient, Wait::Allowed, None).expect("it may wait");
        let plain_route = expanded.only_route().filter(|route| route.failed_read.is_none());
        let route = plain_route.unwrap_or_default();
        let scopes = Scopes::new(self, &mail.client, route);
        let mut search = Search::new(self, &scopes, Wait::Allowed);
        let without_facts = Mail { facts: &[], ..*mail };
        let for_client = self
            .look_up(&mut search, &without_facts, self.requirements().selection.fields)
            .expect("it may wait");
        let forms = self.of_field(Field::Sender).contents.key_forms();
        let is_sender =
            |fact: &Fact| fact.field == Field::Sender && !matches!(fact.value, Value::Hash(_));
        let (mut keys, mut hasher, mut hashes) = (Vec::new(), Sha256Batch::default(), Vec::new());
        for (first, batch) in (0..).step_by(BATCH).zip(mail.facts.chunks(BATCH)) {
            keys.clear();
            let mut starts = [0; BATCH + 1];
            for (fact, end) in batch.iter().zip(&mut starts[1..]) {
                if is_sender(fact) {
                    let Ok(()) = for_each_key::<Infallible>(&fact.value, forms, |ranked| {
                        hasher.push(&ranked.key);
                        keys.push(ranked);
                        Ok(())
                    });
                }
                *end = keys.len();
            }
            hashes.clear();
            hashes.extend(hasher.drain());
            for_each_lookup(&hashes, &scopes, |lookup| self.prefetch(Field::Sender, lookup));
            search.wait = Wait::Never;
            let mut hits = 0;
            for (position, (fact, &[start, end])) in
                (first..).zip(batch.iter().zip(starts.array_windows()))
            {
                if !is_sender(fact) || plain_route.is_none() {
                    each(position, self.decide_waiting(&mail.with_only(fact), recipient));
                    continue;
                }
                let mut found = Vec::new();
                while search
                    .look_up(fact, Some((&keys[start..end], &hashes[start..end])), &mut found)
                    .is_err()
                {
                    // The disk can fetch the blocks of the whole batch in the time of a few.
                    for_each_lookup(&hashes[start..], &scopes, |lookup| self.read_ahead(lookup));
                    found.clear();
                    search.discard_partial();
                    search.wait = Wait::Allowed;
                }
                if found.is_empty() && for_client.is_empty() {
                    each(position, Decision::default());
                    continue;
                }
                hits += found.len();
                if hits >= HITS_BEFORE_WAITING {
                    search.wait = Wait::Allowed;
                }
                found.iter_mut().for_each(|matches| matches.set_aside(&self.site));
                found.splice(..0, for_client.iter().cloned());
                each(position, self.conclude(found, &mail.with_only(fact), route));
            }
        }
    }

    /// Asks the disk for the blocks that the look-up will read.
    fn read_ahead(&self, lookup: &Lookup) {
        let tables = self.to_ask(Field::Sender, lookup).iter().map(|list| &list.table);
        tables.filter(|table| table.may_hold(lookup)).for_each(|it| it.read_ahead(lookup.slot));
    }
}

/// Visits the sender look-up for each hash in each scope.
#[inline]
fn for_each_lookup(hashes: &[Digest], scopes: &Scopes, visit: impl Fn(&Lookup)) {
    for scope in scopes.iter() {
        hashes
            .iter()
            .for_each(|hash| visit(&Lookup::new(Field::Sender, hash.fingerprint(), scope.key)));
    }
}
