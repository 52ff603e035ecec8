//! Stalwart's way of asking, as its source has it: one connection for each stage and recipient,
//! which repeats the conversation so far.

use super::*;
use crate::support::connect;
use crate::support::milter::{Mail, Milter, STALWART};

#[test]
fn each_stage_gets_its_verdict_on_a_connection_of_its_own() {
    let files = [("block.txt", BLOCKED), ("suspect.txt", "suspect@example.net")];
    let daemon = Site::new(LISTS, &files).serve(&["milter"]);
    let stage = || Milter::new(connect(&daemon.socket("milter")), STALWART);
    let listed = Mail::from("<spammer@example.net>");

    let to_postmaster = Mail { recipients: &["<postmaster@example.org>"], ..listed };
    assert!(stage().send_envelope(to_postmaster).refused.is_empty());
    let to_both = Mail { recipients: &["<postmaster@example.org>", "<a@example.org>"], ..listed };
    assert_eq!(stage().send_envelope(to_both).refused.len(), 1);
    assert_eq!(stage().send(to_postmaster).verdict, "accept");
    assert!(stage().send(Mail::from("<near@example.net>")).verdict == "accept");
    assert!(
        stage()
            .send(Mail { client: "127.0.0.9", ..Mail::from("<near@example.net>") })
            .is_rejected()
    );

    let clean = Mail::from("<friend@example.net>");
    assert!(stage().send(Mail { headers: &[("From", LISTED)], ..clean }).is_rejected());
    let tagged = stage().send(Mail { headers: &[("From", "suspect@example.net")], ..clean });
    assert!(tagged.edits.concat().contains("X-Bloomgate listed; list=suspect"), "{tagged:?}");

    // At the RCPT stage Stalwart would drop the recipient, and then find none at DATA.
    let dropped = Mail::from("<dropped@example.net>");
    assert!(stage().send_envelope(dropped).refused.is_empty());
    assert_eq!(stage().send(dropped).verdict, "discard");
}
