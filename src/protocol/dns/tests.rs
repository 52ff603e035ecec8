//! Queries are written, and replies read, by hickory's own codec.

use hickory_proto::op::{Edns, Message, OpCode, Query as Question};
use hickory_proto::rr::{DNSClass, RecordType};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::address::{Address, HashKind};

fn name(text: &str) -> Name {
    Name::from_ascii(text).unwrap()
}

fn zone() -> Zone {
    let name_servers = [name("ns1.example.org."), name("ns2.example.org.")];
    let soa = SOA::new(name_servers[0].clone(), name("admin.example.org."), 1, 1, 1, 1, 60);
    Zone::new(&name("bl.example.org."), 60, (&soa, 60), (&name_servers, 60))
}

fn question(name: Name, record_type: RecordType) -> Message {
    let mut message = Message::query();
    message.add_query(Question::query(name, record_type));
    message
}

fn bytes(text: &str, record_type: RecordType) -> Vec<u8> {
    question(name(text), record_type).to_vec().unwrap()
}

/// Every domain and mailbox is listed.
fn reply(message: &[u8], over: Transport) -> Option<Vec<u8>> {
    let (zone, query, mut output) = (zone(), Query::parse(message)?, Vec::new());
    let listed = [Listing { code: [127, 0, 0, 2].into(), text: "x".repeat(400), ttl: None }];
    let answer = zone.name_in(&query, &mut [0; _]).err().unwrap_or(Answer::Listed(&listed));
    zone.respond(&query, answer, over, &mut output);
    Some(output)
}

fn ask(message: &Message) -> Message {
    Message::from_vec(&reply(&message.to_vec().unwrap(), Transport::Udp).unwrap()).unwrap()
}

#[track_caller]
fn assert_subject(name: Name, expected: Result<Subject, Answer>) {
    let message = question(name, RecordType::A).to_vec().unwrap();
    assert_eq!(
        zone().name_in(&Query::parse(&message).unwrap(), &mut [0; _]).map(Subject::of),
        expected
    );
}

#[test]
fn hashes_are_read_as_spamhaus_and_msbl_clients_write_them() {
    let address = Address::parse("user@hbltest.com");
    for (label, kind) in [
        ("ebcb8a93f4d4c80a83f7fc886fd2de97f0de4814", HashKind::Sha1),
        ("EBCB8A93F4D4C80A83F7FC886FD2DE97F0DE4814._EMAIL", HashKind::Sha1),
        ("F3PDGTMWU6LFIGDJC67YNIWRY5ZRM7ERLETNFO36QAEQPMBPW2DA._email", HashKind::Sha256),
        ("f3pdgtmwu6lfigdjc67yniwry5zrm7erletnfo36qaeqpmbpw2da", HashKind::Sha256),
    ] {
        let expected = Subject::Mailbox(address.key().digest(kind));
        assert_subject(name(&format!("{label}.bl.example.org.")), Ok(expected));
    }
}

#[test]
fn addresses_are_read_as_rfc_5782_writes_them() {
    let v6 = "b.a.9.8.7.6.5.0.4.0.0.0.3.0.0.0.2.0.0.0.1.0.0.0.8.b.d.0.1.0.0.2";
    for (text, address) in [("99.2.0.192", "192.0.2.99"), (v6, "2001:db8:1:2:3:4:567:89ab")] {
        let subject = Subject::Address(address.parse().unwrap());
        assert_eq!((Subject::of(text), &*subject.name()), (subject, text));
    }
    for text in ["256.2.0.192", "2.0.192", "1.99.2.0.192", &v6[2..], &v6.replace('b', "g")] {
        assert_eq!(Subject::of(text), Subject::Domain(text));
    }
}

#[test]
fn the_zone_ends_a_name_only_at_a_label_boundary() {
    let labels = |labels: &[&[u8]]| Name::from_labels(labels.iter().copied()).unwrap();
    assert_subject(name("Spam.Example.BL.example.ORG."), Ok(Subject::Domain("spam.example")));
    assert_subject(labels(&[b"x\x02bl", b"example", b"org"]), Err(Answer::REFUSED));
    assert_subject(name("example.org."), Err(Answer::REFUSED));
    for odd in [&b"spam.example"[..], b"a@spam", b"\xff"] {
        assert_subject(labels(&[odd, b"bl", b"example", b"org"]), Err(Answer::NoData));
    }
}

#[test]
fn what_is_not_a_plain_query_gets_the_code_that_says_why() {
    let code = |change: fn(&mut Message)| {
        let mut message = question(name("test.bl.example.org."), RecordType::A);
        change(&mut message);
        u16::from(ask(&message).response_code)
    };
    assert_eq!(code(|_| {}), 0);
    assert_eq!(code(|message| message.queries.clear()), 1);
    assert_eq!(code(|message| message.queries.push(message.queries[0].clone())), 1);
    assert_eq!(code(|message| message.metadata.op_code = OpCode::Notify), 4);
    assert_eq!(code(|message| _ = message.queries[0].set_query_class(DNSClass::CH)), 5);
    assert_eq!(code(|message| _ = message.queries[0].set_query_type(RecordType::AXFR)), 5);
    assert_eq!(code(|message| _ = message.edns.insert(Edns::new()).set_version(1)), 16);
}

#[test]
fn a_response_is_not_answered() {
    let first = reply(&bytes("test.bl.example.org.", RecordType::A), Transport::Udp).unwrap();
    assert_eq!(reply(&first, Transport::Udp), None);
}

#[test]
fn a_long_reply_is_truncated_unless_the_client_has_room() {
    let long = format!("{0}.{0}.{0}.{1}.bl.example.org.", "a".repeat(63), "b".repeat(45));
    let mut message = question(name(&long), RecordType::TXT);
    let cut = ask(&message);
    assert!(cut.truncation && cut.answers.is_empty() && cut.edns.is_none());

    let framed = reply(&message.to_vec().unwrap(), Transport::Tcp).unwrap();
    let whole = Message::from_vec(decode_frame(&framed).unwrap().unwrap().0).unwrap();
    assert!(!whole.truncation && whole.answers.len() == 1);

    message.edns.insert(Edns::new()).set_max_payload(4096);
    let roomy = ask(&message);
    assert!(!roomy.truncation && roomy.edns.is_some());
    assert_eq!(roomy.answers, whole.answers);
}

#[test]
fn an_overlong_frame_is_refused_before_it_arrives() {
    let frame_of = |length: usize| decode_frame(&(length as u16).to_be_bytes()).map(|_| ());
    assert_eq!(frame_of(MAX_QUERY_BYTES), Ok(()));
    assert_eq!(frame_of(MAX_QUERY_BYTES + 1), Err(Malformed::TooLong(MAX_QUERY_BYTES)));
}

fn queries() -> impl Strategy<Value = Vec<u8>> {
    let types = prop::sample::select(vec![1u16, 2, 6, 15, 16, 28, 255]);
    let text = "([a-zA-Z0-9]{1,40}\\.){0,5}(bl|BL|xbl)\\.example\\.org\\.";
    (text, types, any::<u16>(), any::<Option<u16>>()).prop_map(|(text, record_type, id, room)| {
        let mut message = question(name(&text), record_type.into());
        message.metadata.id = id;
        if let Some(room) = room {
            message.edns.insert(Edns::new()).set_max_payload(room);
        }
        message.to_vec().unwrap()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(53),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_reply_repeats_its_question_and_has_an_answer_or_the_soa(query in queries()) {
        let asked = Message::from_vec(&query).unwrap();
        let reply = Message::from_vec(&reply(&query, Transport::Udp).unwrap()).unwrap();
        prop_assert_eq!(reply.id, asked.id);
        prop_assert!(reply.queries[0].name().eq_case(asked.queries[0].name()));
        prop_assert_eq!(reply.edns.is_some(), asked.edns.is_some());
        let apex = name("bl.example.org.");
        prop_assert_eq!(reply.authoritative, apex.zone_of(asked.queries[0].name()));
        if reply.authoritative && reply.answers.is_empty() {
            prop_assert_eq!(&reply.authorities[0].name, &apex);
            prop_assert_eq!(reply.authorities[0].record_type(), RecordType::SOA);
        }
    }

    #[test]
    fn any_split_of_a_stream_gives_the_same_messages(sent in vec(queries(), 0..5), size in 1..90usize) {
        let frame = |query: &Vec<u8>| [&(query.len() as u16).to_be_bytes()[..], query].concat();
        let (mut buffer, mut received) = (Vec::new(), Vec::new());
        for piece in sent.iter().flat_map(frame).collect::<Vec<_>>().chunks(size) {
            buffer.extend_from_slice(piece);
            while let Some((message, length)) = decode_frame(&buffer).unwrap() {
                received.push(message.to_vec());
                buffer.drain(..length);
            }
        }
        prop_assert_eq!(received, sent);
    }

    #[test]
    fn a_damaged_query_gets_a_sound_reply_or_none(
        mut query in queries(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 0..4),
        end in any::<Option<prop::sample::Index>>(),
    ) {
        for (at, byte) in damage {
            *at.get_mut(&mut query) = byte;
        }
        query.truncate(end.map_or(usize::MAX, |end| end.index(query.len())));
        if let Some(reply) = reply(&query, Transport::Udp) {
            prop_assert!(reply.len() <= MAX_QUERY_BYTES);
            prop_assert_eq!(Message::from_vec(&reply).unwrap().id.to_be_bytes(), &query[..2]);
        }
    }
}
