//! From the hits of all addresses to one verdict.

use super::rulebook::Rulebook;
use super::rules::OnError;
use super::weigh::Weighed;
use crate::action::Action;
use crate::verdict::{Decision, Exemption, Failure, Finding, Outcome};

impl Rulebook {
    pub(super) fn conclude(&self, weighed: Weighed, exemption: Option<Exemption>) -> Decision {
        let Weighed { mut findings, doubt } = weighed;
        let stands = |finding: &&mut Finding| finding.outcome == Outcome::Outweighed;
        let settle_all = |findings: &mut [Finding], outcome: Outcome| {
            findings
                .iter_mut()
                .filter(stands)
                .for_each(|finding| finding.outcome = outcome.clone());
        };
        if let Some(exemption) = exemption {
            settle_all(&mut findings, Outcome::Exempt(exemption));
            return Decision { findings, failure: None };
        }
        // No hidden entry could be stronger than a rejection that is beyond doubt.
        let is_rejected =
            findings.iter_mut().filter(stands).any(|finding| finding.hit.action == Action::Reject);
        let is_accepted = self.site.on_error == OnError::Accept || self.site.dry_run;
        let failure = doubt.filter(|_| !is_rejected).map(|cause| Failure { cause, is_accepted });
        if self.site.dry_run {
            settle_all(&mut findings, Outcome::DryRun);
        } else if failure.is_some() && !is_accepted {
            settle_all(&mut findings, Outcome::Uncertain);
        }
        // Of equal ones `max_by_key` takes the last, and the envelope should be named first.
        if let Some(strongest) =
            findings.iter_mut().filter(stands).rev().max_by_key(|finding| finding.hit.action)
        {
            strongest.outcome = Outcome::Applied;
            if self.awaits_allow_feed && strongest.hit.action > Action::Tag {
                strongest.hit.action = Action::Defer;
            }
        }
        Decision { findings, failure }
    }
}
