//! What a mail server must tell us, and let us do, for one loaded set.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::list::List;
use super::rules::SiteRules;
use crate::action::Action;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// The headers in which some list can block; names differ in more than case.
    pub headers: Vec<Arc<str>>,
    /// Some entry has `client=`, or networks are exempt.
    pub client: bool,
    pub helo: bool,
    /// Verdicts can differ between recipients by more than exemptions.
    pub recipients: bool,
    /// Every action that a verdict can have.
    pub actions: BTreeSet<Action>,
}

impl Needs {
    /// The header's name as the settings spell it, if its addresses are wanted.
    pub fn header(&self, name: &[u8]) -> Option<&Arc<str>> {
        self.headers.iter().find(|header| header.as_bytes().eq_ignore_ascii_case(name))
    }

    pub(super) fn add(&mut self, list: &List, site: &SiteRules, awaits_allow_feed: bool) {
        let (rules, contents) = (&list.rules, list.table.contents());
        let headers = match &rules.headers {
            Some(own) if list.can_block() => &own[..],
            None if list.has_plain_blocks() => &site.headers,
            _ => &[],
        };
        for name in headers {
            if self.header(name.as_bytes()).is_none() {
                self.headers.push(name.clone());
            }
        }
        self.client |= !site.exempt.networks.is_empty()
            || contents.shapes.iter().any(|shape| shape.client.is_some());
        self.helo |= contents.shapes.iter().any(|shape| shape.helo);
        self.recipients |= !rules.recipients.is_empty()
            || contents.shapes.iter().any(|shape| shape.recipient.is_some());
        if !site.dry_run && !rules.only_logs() {
            self.actions.extend(&contents.actions);
            self.actions.extend(list.has_plain_blocks().then_some(rules.action));
            self.actions.extend(awaits_allow_feed.then_some(Action::Defer));
        }
    }
}
