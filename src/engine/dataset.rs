//! Which lines of a zone file count for a value, by the rules of rbldnsd: each data set answers by
//! itself with its narrowest lines, and an exclusion among those wins.

use super::candidate::{Candidate, Matches, Specificity};
use super::trace::{Reason, Role};
use crate::entry::{DatasetId, DatasetKind, Network, Target};

impl Candidate<'_> {
    /// Nothing unless it counts so far and stands in a zone file.
    fn dataset(&self) -> Option<(DatasetKind, DatasetId)> {
        let value = self.record.entry.zone_value.as_ref().filter(|_| self.set_aside.is_none())?;
        Some((value.kind, value.dataset_in(self.record.source)))
    }
}

impl Matches<'_> {
    pub(super) fn set_aside_within_datasets(&mut self) {
        let all = &self.candidates;
        if all.iter().filter(|one| one.dataset().is_some()).count() < 2 {
            return;
        }
        let order = |one: &Candidate| (self.narrowness(one), one.role == Role::Stop);
        let winner = |one: &Candidate| {
            let dataset = one.dataset()?;
            let rivals =
                all.iter().filter(|it| it.list.is(one.list) && it.dataset() == Some(dataset));
            rivals.max_by_key(|it| order(it))
        };
        let winners: Vec<_> = all.iter().map(winner).collect();
        let reason = |(one, winner): (&Candidate, &Option<&Candidate>)| {
            let winner = (*winner)?;
            let mut others = winners.iter().flatten().filter(|it| it.list.is(one.list));
            let is_listed = others.any(|it| it.role != Role::Stop);
            if order(one) == order(winner) {
                (one.role == Role::Stop && is_listed).then_some(Reason::OwnDatasetAlone)
            } else {
                // What an exclusion outranks is left to be stopped by it, and so to be logged.
                let is_stopped = !is_listed && one.rank < winner.rank;
                (!is_stopped).then_some(Reason::YieldsInDataset { line: winner.record.line })
            }
        };
        let reasons: Vec<_> = all.iter().zip(&winners).map(reason).collect();
        for (one, reason) in self.candidates.iter_mut().zip(reasons) {
            one.set_aside = one.set_aside.take().or(reason);
        }
    }

    /// An `ip4set` holds a network as single addresses, /24s, /16s and /8s, and ranks those.
    fn narrowness(&self, one: &Candidate) -> Specificity {
        match (one.dataset(), &one.record.entry.target, self.fact.value.ip()) {
            (Some((DatasetKind::Octets, _)), Target::Network(network), Some(address))
                if network.is_ipv4() =>
            {
                let blocks = [8, 16, 24].map(|length| Network::from(address).block(length));
                let widest = blocks.into_iter().find(|block| network.covers(block));
                widest.map_or(Specificity::EXACT, Specificity::of_network)
            }
            _ => one.rank.specificity,
        }
    }
}
