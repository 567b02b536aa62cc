//! Routing rules in CEL.

use pillion_config::{Origin, Routes, SubscriptionSpec};

const EVENT: &[u8] = br#"{"type": "order", "time": "2024-05-01T10:00:00Z", "a-b": 1, "data": {"amount": 150,
    "price": 19.99, "count": 5, "id": 9007199254740993, "huge": 18446744073709551615, "tags": ["x", "y"],
    "items": [{"n": 1}, {"n": 3}], "none": null, "card": "hunter2", "pattern": "^ord"}}"#;

fn routes(rules: &[(&str, &str)]) -> Result<Routes, String> {
    let routes = rules.iter().map(|(condition, path)| (condition.to_string(), path.to_string())).collect();
    let spec = SubscriptionSpec { pubsub: "bus".into(), topic: "t".into(), routes, ..SubscriptionSpec::default() };
    spec.check(Origin::Programmatic).map(|it| it.routes).map_err(|errors| errors[0].cause.clone())
}

fn holds(condition: &str) -> Result<bool, String> {
    routes(&[(condition, "/")])?.choose(EVENT).map(|path| path.is_some())
}

#[test]
fn conditions_behave_as_in_cel_go() {
    for condition in [
        "event.type == 'order' && event['a-b'] == 1",
        "event.data.amount > 100 && event.data.amount <= 150u && 100 < event.data.amount",
        "event.data.count == 5 && event.data.count == 5.0 && event.data.count in [4, 5]",
        "int(event.data.amount) % 100 == 50 && event.data.amount * 1.5 == 225.0",
        "event.data.count / 2.0 == 2.5 && event.data.price == 19.99 && string(event.data.count) == '5'",
        "has(event.data) && has(event.data.none) && !has(event.data.absent) && event.data.none == null",
        "'amount' in event.data && 'type' in event && size(event.data.tags) == 2 && event.data.tags[1] == 'y'",
        "event.data.items.exists(item, item.n > 2) && event.data.tags.all(event, event.size() == 1)",
        "event.data.items.filter(i, i.n > 2).map(i, i.n) == [3.0]",
        "event.type.startsWith('or') && event.type.endsWith('er') && event.type.contains('rd')",
        "event.type.matches('^o.*r$') && matches(event.type, 'rd') && event.type.matches(event.data.pattern)",
        "timestamp(event.time) + duration('1h') > timestamp('2024-05-01T10:30:00Z')",
        "type(event.data.amount) == double && dyn(event.type) != 1",
        "!has(event.type.a) && !has(event.data.none.a) && !has(event.data.amount.a)",
        "event.data.items.all(item, has(item.n) && !has(item.m))",
        "event.data.absent == 1 || event.type == 'order'",
        "(event.type == 'order' ? event.data : event).count == 5",
    ] {
        assert_eq!(holds(condition), Ok(true), "{condition}");
        assert_eq!(holds(&format!("!({condition})")), Ok(false), "{condition}");
    }
}

#[test]
fn large_integers_compare_exactly_and_still_serve_as_doubles() {
    for condition in [
        "event.data.id == 9007199254740993 && event.data.id != 9007199254740992",
        "event.data.id > 9007199254740992 && int(event.data.id) % 2 == 1",
        "event.data.huge == 18446744073709551615u && event.data.huge != 18446744073709551614u",
        "event.data.id / 1e15 > 9.0",
    ] {
        assert_eq!(holds(condition), Ok(true), "{condition}");
    }
}

#[test]
fn the_first_match_wins_and_a_failing_rule_fails_the_message() {
    let chosen = |rules: &[(&str, &str)]| routes(rules)?.choose(EVENT).map(|path| path.map(str::to_owned));
    assert_eq!(chosen(&[("false", "/a"), (" ", "/b"), ("true", "/c")]), Ok(Some("/b".into())));
    for (condition, cause) in [
        ("event.data.absent == 1", "missing key \"absent\""),
        ("event.data.card", "not true or false"),
        ("event.data.card > 1", "routing rule 1"),
        ("int(event.data.card) > 1", "routing rule 1"),
        ("event.data[event.data.card]", "missing key"),
    ] {
        let error = chosen(&[(condition, "/a"), ("", "/default")]).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn parses_only_what_a_rule_reads() {
    assert_eq!(routes(&[("", "/a")]).unwrap().choose(b"not JSON"), Ok(Some("/a")));
    // No tree can be built of this `data`.
    let event = format!(r#"{{"data": {{"n": 1, "deep": {}{}}}, "type": "a"}}"#, "[".repeat(999), "]".repeat(999));
    let choose = |condition| routes(&[(condition, "/")]).unwrap().choose(event.as_bytes()).map(|path| path.is_some());
    assert_eq!(choose("event.type == 'a' && has(event.data.deep) && event.data.n == 1"), Ok(true));
    assert!(choose("size(event.data) == 2").unwrap_err().contains("cannot read the message"));
}

#[test]
fn refuses_what_is_invalid_or_past_the_limits() {
    let hundred = format!("[{}]", ["0"; 100].join(","));
    for (condition, cause) in [
        ("event.type = 'a'".into(), "not valid CEL"),
        ("Order{id: 1} == 1".into(), "not valid CEL"),
        ("event.type.lowerAscii() == 'a'".into(), "lowerAscii()"),
        ("event.type.matches('(')".into(), "regular expression"),
        (format!("'{}' == ''", "a".repeat(5000)), "4096 bytes"),
        (format!("{}1{}", "[".repeat(2000), "]".repeat(2000)), "32 levels"),
        (format!("1{} > 0", "+1".repeat(2000)), "32 levels"),
        (format!("event{}", ".a".repeat(2000)), "32 levels"),
        (format!("{hundred}.all(a, {hundred}.all(b, {hundred}.all(c, true)))"), "100000 steps"),
    ] {
        let error = holds(&condition).unwrap_err();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    for repeated in ["!", "-", "(", "true?1:", "f(", "{1:", "event["] {
        assert_ne!(holds(&format!("{}1 == 0", repeated.repeat(4000 / repeated.len()))), Ok(true));
    }
    assert_eq!(holds(&format!("1{} == 31", "+1".repeat(30))), Ok(true));
    assert_eq!(holds(&["event.type == 'other'"; 100].join(" || ")), Ok(false));
}

#[test]
fn no_expression_panics() {
    let values: Vec<_> = "event event.data.id event.data.huge event.data.tags event.data.none event.type 0 -1 1e308 \
        (0.0/0.0) 9223372036854775807 -9223372036854775808 18446744073709551615u 'é' '' b'\\xff' {1:2} [] \
        timestamp(event.time) duration('2562047h') duration('-2562047h') '+99:99' '-é:1' '9999999999999999999h' \
        timestamp('9999-12-31T23:59:59Z')"
        .split_whitespace()
        .collect();
    let shapes = "A+B A-B A*B A/B A%B A<B A==B (A)in(B) (A)[B] -(A) {A:B} int(A) uint(A) double(A) string(A) bytes(A) \
        timestamp(A) duration(A) size(A) (A).getHours(B) (A).getDayOfYear(B) (A).getMilliseconds() (A).matches(B) \
        (A).contains(B) (A).map(x,x+B) matches(A) matches() (A).matches()";
    for shape in shapes.split_whitespace() {
        for (a, b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
            let condition = format!("[{}] == []", shape.replace('A', a).replace('B', b));
            assert_ne!(holds(&condition), Ok(true), "{condition}");
        }
    }
    let pieces: Vec<_> =
        "' \" ''' r b \\ \\u \\x é ( ) [ ] { } . , ? : ! - 0x 1 e u a has in // ` &&".split(' ').collect();
    let mut random = fastrand::Rng::with_seed(1);
    let soup = |_| holds(&(0..random.usize(1..9)).map(|_| *random.choice(&pieces).unwrap()).collect::<String>());
    assert!((0..20_000).map(soup).filter(Result::is_err).count() > 19_000);
}
