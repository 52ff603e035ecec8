//! Made-up hits for a history.

use bloomgate::action::Action;
use bloomgate::engine::entry_key;
use bloomgate::entry::Field;
use bloomgate::history::{
    CountUpdate, Event, History, MessageOutcome, OutcomeClass, StoredCitation, StoredFact,
    StoredFinding, Time,
};
use bloomgate::list::parse_entry;
use bloomgate::verdict::{EntryKey, Reference};

/// The key of the entry `d{domain}.test` in the list `block`.
pub fn key(domain: u64) -> EntryKey {
    entry_key("block", &parse_entry(&format!("d{domain}.test")).unwrap())
}

/// The rejection of `u{number}@d{domain}.test`, with the number as its reference.
pub fn event(number: u64, domain: u64, at: Time) -> Event<'static> {
    let value = format!("u{number}@d{domain}.test").into();
    let fact = StoredFact { field: Field::Sender, found_in: "envelope".into(), value };
    let entry = format!("d{domain}.test").into();
    Event {
        at,
        reference: Reference(number),
        protocol: "policy".into(),
        outcome: Some(MessageOutcome::Rejected),
        note: None,
        client: Some([192, 0, 2, 7].into()),
        recipient: Some("ann@example.org".into()),
        // A random ID keeps the events from compressing to nothing.
        queue_id: Some(format!("{:x}", fastrand::Rng::with_seed(number).u128(..)).into()),
        message_id: None,
        facts: vec![fact.clone()],
        findings: vec![StoredFinding {
            fact,
            unwrapped: None,
            matched: None,
            key: key(domain),
            citation: StoredCitation {
                list: "block".into(),
                entry,
                source: "block.txt".into(),
                line: 1,
            },
            action: Action::Reject,
            outcome: "applied".into(),
            by: None,
        }],
    }
}

pub fn record(history: &History, event: &Event) {
    let class = OutcomeClass {
        outcome: MessageOutcome::Rejected,
        cause: Some(("block".into(), Field::Sender)),
    };
    let key = event.findings[0].key;
    history.record(
        CountUpdate { transaction: None, matched: &[key], outcome: Some((class, Some(key))) },
        Some(event),
    );
}
