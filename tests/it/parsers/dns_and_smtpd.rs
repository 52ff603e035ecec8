//! DNS queries, OpenSMTPD's events and the policy replies that its filter reads.

use std::sync::LazyLock;

use bloomgate::entry::Listing;
use bloomgate::protocol::dns::{
    Answer, Query, Subject, Transport, Zone, decode_frame, is_above_addresses,
};
use bloomgate::protocol::opensmtpd::{Effects, Filter, Question, Reply};
use bloomgate::protocol::policy;
use hickory_proto::op::{Message, MessageType};
use hickory_proto::rr::Name;
use hickory_proto::rr::rdata::SOA;

static ZONE: LazyLock<Zone> = LazyLock::new(|| {
    let name = |text| Name::from_ascii(text).unwrap();
    let soa = SOA::new(name("ns.test."), name("admin.test."), 1, 1, 1, 1, 60);
    Zone::new(&name("bl.test."), 60, (&soa, 60), (&[name("ns.test.")], 60))
});

pub fn check(input: &[u8]) {
    gets_a_sound_dns_reply_or_none(input);
    assert_eq!(filtered(input.chunks(7)), filtered([input]));
    gives_smtpd_only_its_own_lines(input);
    if let Some(reply) = Reply::parse(input) {
        let mut texts = reply.refusal.iter().chain(&reply.tag).chain(&reply.turns);
        assert!(!texts.any(|text| text.contains(char::is_control)));
    }
}

fn gets_a_sound_dns_reply_or_none(message: &[u8]) {
    if let Ok(Some((frame, length))) = decode_frame(message) {
        assert_eq!(frame, &message[2..length]);
    }
    let Some(query) = Query::parse(message) else { return };
    let text = String::from_utf8_lossy(message).into();
    let listed = [Listing { code: [127, 0, 0, 2].into(), text, ttl: None }];
    let answer = match ZONE.name_in(&query, &mut [0; _]) {
        Err(answer) => answer,
        Ok(name) if is_above_addresses(name, true) => Answer::NoData,
        Ok(name) => {
            assert_eq!(Subject::of(&Subject::of(name).name()), Subject::of(name));
            Answer::Listed(&listed)
        }
    };
    let [udp, tcp] = [Transport::Udp, Transport::Tcp].map(|transport| {
        let mut reply = Vec::new();
        ZONE.respond(&query, answer, transport, &mut reply);
        reply
    });
    assert!(udp.len() <= 1232);
    assert_eq!(tcp[..2], u16::try_from(tcp.len() - 2).unwrap().to_be_bytes());
    for reply in [&udp, &tcp[2..]] {
        assert_eq!(reply[..2], message[..2], "the ID");
        assert_eq!(Message::from_vec(reply).unwrap().metadata.message_type, MessageType::Response);
    }
}

fn filtered<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Effects {
    let (mut filter, mut effects) = (Filter::new("X-Bloomgate".into()), Effects::default());
    pieces.into_iter().for_each(|piece| filter.feed(piece, &mut effects));
    effects
}

/// One line that smtpd does not understand would stop it.
fn gives_smtpd_only_its_own_lines(events: &[u8]) {
    let (mut filter, mut effects) = (Filter::new("X-Bloomgate".into()), Effects::default());
    for event in events.split_inclusive(|&byte| byte == b'\n') {
        filter.feed(event, &mut effects);
        for Question { client, request } in std::mem::take(&mut effects.questions) {
            assert!(matches!(policy::decode(&request), Ok(Some((_, end))) if end == request.len()));
            let replies = ["action=550 5.7.1 no\n\n", "action=HOLD a\nturns=1\n\n"];
            let reply = Reply::parse(replies[event.len() % 2].as_bytes()).unwrap();
            filter.resume(client, reply, &mut effects);
        }
    }
    for line in effects.output.split_inclusive(|&byte| byte == b'\n') {
        let kinds = ["register|", "filter-result|", "filter-dataline|"];
        let is_known = kinds.iter().any(|kind| line.starts_with(kind.as_bytes()));
        assert!(is_known && line.ends_with(b"\n"), "{}", line.escape_ascii());
    }
}
