//! One loaded set of lists, and the questions that it answers.

use std::sync::Arc;

use super::list::List;
use super::needs::Needs;
use super::rank::SenderRank;
use super::rules::SiteRules;
use super::search::{Found, Search};
use super::situation::Situation;
use super::trace::{Role, Step};
use super::weigh::Weighed;
use super::{Query, Sender};
use crate::address::{Address, Digest};
use crate::entry::Target;
use crate::filter::GrowingBloom;
use crate::index::{Contents, Lookup};
use crate::verdict::{Decision, Origin};
use crate::wait::Wait;
use crate::wait::WouldBlock;

/// With fewer small lists, asking each costs no more than asking a shared filter first.
const LEAST_LISTS_BEHIND_FRONT: usize = 3;

#[derive(Clone)]
pub struct Rulebook {
    pub(super) site: SiteRules,
    pub(super) awaits_allow_feed: bool,
    /// Those behind the front filter come first.
    pub(super) lists: Vec<List>,
    front: Option<(Arc<GrowingBloom>, usize)>,
    pub(super) with_patterns: Vec<List>,
    pub(super) contents: Contents,
    needs: Needs,
}

impl Rulebook {
    /// While `awaits_allow_feed` holds, mail that would be blocked is deferred.
    pub fn new(site: SiteRules, lists: Vec<List>, awaits_allow_feed: bool) -> Self {
        let (mut small, mut large, mut slots) = (Vec::new(), Vec::new(), Vec::new());
        let is_worthwhile = lists.len() >= LEAST_LISTS_BEHIND_FRONT;
        for list in lists {
            match is_worthwhile.then(|| list.table.slots()).flatten() {
                Some(own) => {
                    slots.push(own);
                    small.push(list);
                }
                None => large.push(list),
            }
        }
        let front = (small.len() >= LEAST_LISTS_BEHIND_FRONT).then(|| {
            let filter = GrowingBloom::with_capacity(slots.iter().map(Vec::len).sum());
            slots.into_iter().flatten().for_each(|slot| filter.insert(slot));
            (Arc::new(filter), small.len())
        });
        let (with_patterns, contents, needs) = Default::default();
        let mut rulebook = Self {
            site,
            awaits_allow_feed,
            lists: Vec::new(),
            front,
            with_patterns,
            contents,
            needs,
        };
        small.into_iter().chain(large).for_each(|list| rulebook.push(list));
        rulebook
    }

    /// The same with one more list, at the cost of a copy that shares all tables and filters.
    pub fn with(&self, list: List) -> Self {
        let mut wider = self.clone();
        wider.push(list);
        wider
    }

    fn push(&mut self, list: List) {
        self.contents.merge(list.table.contents());
        self.needs.add(&list, &self.site, self.awaits_allow_feed);
        if !list.table.patterns().is_empty() {
            self.with_patterns.push(list.clone());
        }
        self.lists.push(list);
    }

    pub fn needs(&self) -> &Needs {
        &self.needs
    }

    /// The lists that the front filter does not rule out.
    #[inline]
    pub(super) fn candidates(&self, lookup: &Lookup) -> &[List] {
        match &self.front {
            Some((filter, behind)) if !filter.may_contain(lookup.slot.0) => &self.lists[*behind..],
            _ => &self.lists,
        }
    }

    #[inline]
    pub(super) fn prefetch(&self, lookup: &Lookup) {
        let behind_front = self.front.as_ref().map_or(0, |(filter, behind)| {
            filter.prefetch(lookup.slot.0);
            *behind
        });
        self.lists[behind_front..].iter().for_each(|list| list.table.prefetch(lookup));
    }

    /// The verdict for one recipient, or for none in particular.
    #[inline]
    pub fn decide(&self, query: &Query, wait: Wait) -> Result<Decision, WouldBlock> {
        self.decide_traced(query, wait, None)
    }

    /// [`Self::decide`], and each step on the way. Waits for the disk.
    pub fn trace(&self, query: &Query) -> (Decision, Vec<Step>) {
        let situation = Situation::new(query, &self.contents.shapes);
        let for_others = self.lists.iter().filter(|list| situation.standing_of(list).is_none());
        let mut steps = for_others
            .map(|list| Step::OtherRecipients { list: list.rules.name.clone() })
            .collect();
        let decision = self.decide_traced(query, Wait::Allowed, Some(&mut steps));
        (decision.expect("it may wait"), steps)
    }

    #[inline]
    fn decide_traced(
        &self,
        query: &Query,
        wait: Wait,
        trace: Option<&mut Vec<Step>>,
    ) -> Result<Decision, WouldBlock> {
        Ok(self.conclude_query(query, self.weigh(query, wait, trace)?))
    }

    #[inline]
    pub(super) fn conclude_query(&self, query: &Query, weighed: Weighed) -> Decision {
        if weighed.findings.is_empty() && weighed.doubt.is_none() {
            return Decision::default();
        }
        let exempt = &self.site.exempt;
        self.conclude(
            weighed,
            exempt.of_client(query).or_else(|| exempt.of_recipient(query.recipient)),
        )
    }

    #[inline]
    pub(super) fn weigh(
        &self,
        query: &Query,
        wait: Wait,
        mut trace: Option<&mut Vec<Step>>,
    ) -> Result<Weighed, WouldBlock> {
        let situation = &Situation::new(query, &self.contents.shapes);
        let mut weighed = Weighed::default();
        for sender in query.senders {
            let mut search = Search {
                trace: trace.as_deref_mut(),
                ..self.search(situation, &sender.origin, wait)
            };
            search.sender(sender, None, &mut weighed)?;
        }
        Ok(weighed)
    }

    #[inline]
    pub(super) fn search<'q>(
        &self,
        situation: &'q Situation,
        origin: &'q Origin,
        wait: Wait,
    ) -> Search<'_, 'q> {
        Search { rulebook: self, situation, origin, wait, trace: None, found: Found::default() }
    }

    /// The verdict for a domain as a whole. Entries for some of its mailboxes do not count.
    pub fn decide_domain(&self, domain: &str, wait: Wait) -> Result<Decision, WouldBlock> {
        let anyone = ["*@", domain].concat();
        let sender = Sender::envelope(Address::parse(&anyone));
        let situation = Situation::default();
        let mut search = self.search(&situation, &Origin::Envelope, wait);
        search.whole_domain(&sender.address)?;
        if search.found.is_empty() {
            return Ok(Decision::default());
        }
        let mut weighed = Weighed::default();
        weighed.add(search.found, &sender, None);
        Ok(self.conclude(weighed, None))
    }

    /// The verdict for the mailbox with this hash. Only entries for that very mailbox can block
    /// it. If one of them is not hashed itself, it tells the address, and every allow applies.
    pub fn decide_hash(&self, digest: &Digest, wait: Wait) -> Result<Decision, WouldBlock> {
        let situation = Situation::default();
        let mut search = self.search(&situation, &Origin::Envelope, wait);
        search.hash(digest)?;
        if search.found.is_empty() {
            return Ok(Decision::default());
        }
        let revealed = search.found.matches.iter().find_map(|one| match &one.record.entry.target {
            Target::Key(key, _) => Some(key.to_string()),
            _ => None,
        });
        if let Some(mailbox) = &revealed {
            search.found.matches.clear();
            search.address(&Address::parse(mailbox), None)?;
            let is_mailbox = |rank| matches!(rank, SenderRank::Mailbox { .. });
            search
                .found
                .matches
                .retain(|one| one.role != Role::Block || is_mailbox(one.rank.sender));
        }
        // The caller knows only the hash, and must not learn the address from a reply.
        let hex = digest.to_string();
        let mut weighed = Weighed::default();
        weighed.add(search.found, &Sender::envelope(Address::parse(&hex)), None);
        Ok(self.conclude(weighed, None))
    }
}
