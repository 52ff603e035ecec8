use crate::extract::{display_names, subject};

#[test]
fn display_names_are_what_a_reader_shows() {
    let cases: &[(&[u8], &[&str])] = &[
        (b"a@example.org", &[]),
        (b"<a@example.org>", &[]),
        (b"\"Jane Doe\"@example.org", &[]),
        (b"Jane\r\n Doe <a@example.org>", &["Jane Doe"]),
        (b"\"Doe, \\\"J\\\" (x)\" <a@example.org>", &["Doe, \"J\" (x)"]),
        (b"Doe, Jane <a@example.org>", &["Doe, Jane"]),
        (b"\"'Jane Doe'\" <a@example.org>", &["Jane Doe"]),
        (b"a@example.org (Jane Doe)", &["Jane Doe"]),
        (b"(Jane Doe) <a@example.org>", &["Jane Doe"]),
        (b"Jane Doe (CEO) <a@example.org>", &["Jane Doe", "Jane Doe (CEO)"]),
        (b"Jane Doe", &["Jane Doe"]),
        (b"Jane Doe <>", &["Jane Doe"]),
        (b"Jane Doe a@example.org", &["Jane Doe"]),
        (b"Jane Doe <a@example.org", &["Jane Doe"]),
        (b"\"Jane Doe <a@example.org>", &["Jane Doe"]),
        (b"<a@example.org> Jane Doe", &["Jane Doe"]),
        (b"Jane Doe:;", &["Jane Doe", "Jane Doe:"]),
        (b"\"Dear   friend,\" <a@example.org>", &["Dear friend", "Dear   friend,"]),
        (b"jane@example.com <a@example.org>", &["jane@example.com"]),
        (b"A <a@example.org>, b@example.org, C <c@example.org>", &["A", "C"]),
        (b"\"=?utf-8?q?Jane_Doe?=\" <a@example.org>", &["Jane Doe"]),
        (b"=?utf-8?q?Doe,_(J)?= =?utf-8?b?w6k=?= <a@example.org>", &["Doe, (J)\u{e9}"]),
        (b"=?utf-8?q?Jane_Doe_=3Ca=40example.org=3E?=", &["Jane Doe"]),
        (b"Ren\xe9 <a@example.org>", &["Ren\u{e9}"]),
        (b"Ren\xc3\xa9 <a@example.org>", &["Ren\u{e9}"]),
    ];
    for (value, names) in cases {
        assert_eq!(display_names(value), *names, "{}", value.escape_ascii());
    }
}

#[test]
fn subjects_are_decoded_and_unfolded() {
    for (value, shown) in [
        (" act\r\n now ", "act now"),
        ("=?iso-8859-1?q?Please_ACT_now!?=", "Please ACT now!"),
        ("a=?utf-8?Q?c?=\r\n =?UTF-8?B?dA?= now", "act now"),
        ("=?utf-8?q?caf=C3?= =?utf-8?q?=A9?=", "café"),
        ("=?utf-8*en?q?100=_sure??=", "100= sure?"),
        ("=?koi8-r?b?8NLJ18XU?=", "Привет"),
        ("=?gb2312?b?xOO6ww==?=", "你好"),
        ("=?ks_c_5601-1987?b?vsiz5w==?=", "안녕"),
        ("=?iso-2022-jp?b?GyRCRnwbKEI=?= =?iso-2022-jp?b?GyRCS1wbKEI=?=", "日本"),
        ("=?unknown-8bit?q?caf=E9?=", "café"),
        ("1 =? 2 =?utf-8?q?open", "1 =? 2 =?utf-8?q?open"),
    ] {
        assert_eq!(subject(value.as_bytes()), shown);
    }
}
