//! What a mail server must tell us, and let us do, for one set of lists.

use std::sync::Arc;

use super::list::List;
use super::rules::{ListKind, SiteRules};
use crate::action::Action;
use crate::entry::{Field, FieldSet, Stage, Verified};
use crate::index::Form;
use crate::mail::Selection;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requirements {
    /// The fields that have entries, and the headers whose addresses can bear on a verdict.
    pub selection: Selection,
    /// Some entry does more than log.
    pub can_block: bool,
    /// The fields in which such an entry can match the content of a message.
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
    /// The last stage that has anything to say.
    pub fn stage(&self) -> Stage {
        // Forged tags are found among the headers.
        let reads_headers =
            self.tags || self.signatures || !self.selection.sender_headers.is_empty();
        let least = if reads_headers { Stage::Headers } else { Stage::Envelope };
        self.selection.fields.iter().map(Field::stage).fold(least, Stage::max)
    }

    pub(super) fn add(&mut self, list: &List, site: &SiteRules) {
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
        // An allowed From can lift these blocks, and forgeries are found there.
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
