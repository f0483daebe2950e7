//! What counts as personal data, however it is written and however a stream splits it.

use std::sync::{Arc, Mutex};

use greenroom::model::{Progress, Reply, Request};
use greenroom::policy::{Action, Kind, Pii};
use greenroom::testing::Scripted;
use greenroom::{Agent, Model, ModelError, Runtime, async_trait};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::{KEY, Outbox};
use crate::support::*;

/// What a model is sent for each of `prompts`.
async fn sent(pii: Pii, prompts: &[String]) -> Vec<String> {
    let model = Scripted::new().always("a", "Ok.");
    let runtime = start(&model, [Agent::new("a").middleware(pii)]).await;
    for prompt in prompts {
        runtime.ask(prompt).await.unwrap();
    }
    model.requests().iter().flat_map(said).collect()
}

/// Each case marks with `«` and `»` what must be found.
async fn check(kind: Kind, cases: &[&str]) {
    let redaction = format!("[REDACTED_{kind:?}]").to_uppercase();
    let prompts: Vec<_> = cases
        .iter()
        .map(|case| case.replace(['«', '»'], ""))
        .collect();
    let redact = |case: &&str| {
        case.split(['«', '»'])
            .step_by(2)
            .collect::<Vec<_>>()
            .join(&redaction)
    };
    let expected: Vec<_> = cases.iter().map(redact).collect();
    assert_eq!(
        sent(Pii::new().find(kind, Action::Redact).unwrap(), &prompts).await,
        expected
    );
}

#[tokio::test]
async fn an_address_is_found_in_any_script_and_behind_any_escape() {
    let cases = [
        "Write to «ann.o'neil+x@mail.example.co.uk».",
        "'«a@b.io»', <«Bob@Example.COM»>, «a@mail.Example.Co.Uk», «a@example.xn--p1ai»",
        r"{to: 'a\n«bob@example.com»', cc: '\u003c«eve\u0040example.com»\u003e'}",
        "«иван@пример.рф», «josé@exämple.de», «jose\u{301}@example.de», «محمد7@example.org», \
         «bob@mail.example.рф»",
        "«李雷@example.org», 请联系«李雷@example.org»谢谢, 邮箱«123456@qq.com», \
         «用户@例子.中国»谢谢, «用户@例子.广告»",
        "連絡先は«田中@example.jp»です。«たなか@例え.jp»、«김철수@example.kr»으로",
        r"«bob\@example.org»",
        "«bob%40example.org», \
         ?to=«bob%2540example.org»&cc=%20«%D0%B8%D0%B2%D0%B0%D0%BD%40example.org»",
        "«bob&#64;example.org», «bob&#x40;example.org», &lt;«bob&commat;example&period;org»&gt;, \
         «bob&amp;#64;example.org»",
        "«ｂｏｂ＠ｅｘａｍｐｌｅ．ｏｒｇ», \u{200b}«b\u{200b}ob@exam\u{ad}ple.org»\u{feff}, \
         «bob@example.c\u{43e}m»",
        r"@handle, a@b, pkg@1.2.3, a***@example.com, code\n@app.route, 谢谢@bob.再见",
    ];
    check(Kind::Email, &cases).await;
}

#[tokio::test]
async fn the_words_around_an_address_stay() {
    let cases = [
        "«bob@mail.example».Спасибо, «bob@example.org».спасибо.Пока, «иван@пример.рф».Спасибо, \
         «bob@example.ru»Спасибо",
        "«bob@example.org».Thanks, write—«bob@example.org»—now",
        "请联系«ann@example.com»谢谢.Bye, «a@example.cn»和«b@example.cn».谢谢",
    ];
    check(Kind::Email, &cases).await;
}

#[tokio::test]
async fn a_card_needs_its_check_digit_and_is_found_in_any_form() {
    let cases = [
        "«4111 1111 1111 1111» 123 12 26",
        "«4111111111111111» «5500-0055-5555-5559», 2 «3782 822463 10005»",
        "卡号«4111111111111111»。«4111  1111 - 1111  1111»",
        r"card:\n«4111111111111111»\t, \u53f7«4111111111111111», «4242\t4242\t4242\t4242»",
        "«４２４２ ４２４２ ４２４２ ４２４２», «4242\t4242\t4242\t4242», \
         «4242\u{3000}4242\u{2009}4242\u{2014}4242», «٤٢٤٢٤٢٤٢٤٢٤٢٤٢٤٢»",
        "«4242%204242%204242%204242», «4242+4242+4242+4242», \
         «4242&nbsp;4242&nbsp;4242&nbsp;4242», «42\u{200d}42424242424242»",
        "card«4111111111111111», «4111111111111111»exp1226, visa«4111 1111 1111 1111»ok, «4242 \
         4242\r\n4242 4242»",
        "10%«4242424242424242», «4242424242424242»²",
        "4111 1111 1111 1112, 0.4111111111111111, 1735689600000, 4 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1",
        "commit 9f3a4111111111111111c07d, 0x4111111111111111, 4242\n4242\n4242\n4242",
    ];
    check(Kind::Card, &cases).await;
}

#[tokio::test]
async fn a_phone_number_is_no_date_amount_or_id() {
    let cases = [
        "«+1 (415) 555-0123», «(415) 555-0123», «415.555.0123», «+14155550123», «(202) 5550143», \
         «202-5550143»",
        "«+7 999 123-45-67», «8 (999) 123-45-67», «+44 20 7946 0958», «020 7946 0958», «06 12 34 \
         56 78»",
        "«8 900 1234567», «8(900)1234567», «79001234567», «900 123-45-67», «8 (4852) 12-34-56», \
         «+7 (900) 123 - 45 - 67»",
        "電話は«03-1234-5678»です，手机«13800138000»，«０３ー１２３４ー５６７８»、«09012345678»、\
         «＋８１ ３ １２３４ ５６７８»",
        r"«+1 415 555 0123» 94103, «415-555-0123»x12, «415-555-0123»ext. 4, call:\n«415-555-0123», 415-555-01234",
        "tel«+14155550123», «%2B14155550123», room 21 «415-555-0123»",
        "2026-12-25, 01-02-2026, 12:30:45, 1,234,567.89, 1735689600, order 4155550123, +5, 1 000 \
         000 000",
        "202.5550143, status 200 1234567, x+12345678, 1.0-beta+20130313144700",
    ];
    check(Kind::Phone, &cases).await;
}

#[tokio::test]
async fn an_ip_address_is_no_version_time_or_path() {
    let cases = [
        "From «192.0.2.1». To «192.0.2.2»:8080, source:«192.0.2.3», «198.51.100.0»/24",
        "«2001:db8::1», [«2001:db8::1»]:443, «::1», source:«2001:db8::2», «fe80::1»: down, \
         «::ffff:192.0.2.1»",
        "服务器IP«192.0.2.1», «１９２．０．２．１», «2001%3Adb8%3A%3A1»",
        "1.2.3, 1.2.3.4.5, v1.2.3.4, 999.1.1.1, 12:30:45, std::vec, a::b, 00:1a:2b:3c:4d:5e",
    ];
    check(Kind::Ip, &cases).await;
}

#[tokio::test]
async fn a_pattern_matches_the_plain_form_and_the_form_that_it_is_written_in() {
    let pii = Pii::new()
        .pattern("id", r"EMP-[0-9]{3}|社員：[0-9]+", Action::Redact)
        .unwrap();
    let prompts = ["ＥＭＰ－１２３, EMP%2D123, 社員：7".to_owned()];
    assert_eq!(
        sent(pii, &prompts).await,
        ["[REDACTED_ID], [REDACTED_ID], [REDACTED_ID]"]
    );
}

#[tokio::test]
async fn a_value_has_one_hash_and_one_mask_however_it_is_written() {
    let prompts = [
        "ann@example.com",
        "ann%40example.com",
        "ａｎｎ＠example.com",
    ]
    .map(str::to_owned);
    assert_eq!(
        sent(super::email(Action::Hash), &prompts).await,
        ["[email_njaehmxuvkup]"; 3]
    );
    assert_eq!(
        sent(super::email(Action::Mask), &prompts).await,
        ["a***@example.com"; 3]
    );
}

#[tokio::test]
async fn only_an_address_keeps_what_follows_its_at_sign_under_a_mask() {
    let pii = Pii::new()
        .pattern("secret", r"pw@\w+", Action::Mask)
        .unwrap();
    assert_eq!(
        sent(pii, &["pw@hunter2000 pw@1".to_owned()]).await,
        ["**@******2000 [REDACTED_SECRET]"]
    );
}

fn every_kind(action: Action) -> Pii {
    let mut pii = Pii::with_key(KEY)
        .unwrap()
        .pattern("id", r"\bEMP\s\d+\b", action)
        .unwrap();
    for kind in [Kind::Email, Kind::Phone, Kind::Card, Kind::Ip] {
        pii = pii.find(kind, action).unwrap();
    }
    pii
}

/// Streams the pieces that it was last given.
#[derive(Clone, Default)]
struct Pieces(Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Model for Pieces {
    fn name(&self) -> &str {
        "pieces"
    }

    async fn reply(&self, _: &Request, progress: &Progress) -> Result<Reply, ModelError> {
        let pieces = self.0.lock().unwrap();
        for piece in pieces.iter() {
            progress.text(piece);
        }
        Ok(Reply::text(pieces.concat()))
    }
}

/// A runtime that redacts every kind, for properties, which are not async.
struct Streaming {
    tokio: tokio::runtime::Runtime,
    runtime: Runtime,
    model: Pieces,
}

impl Streaming {
    fn new() -> Self {
        let tokio = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let model = Pieces::default();
        let builder = Runtime::builder(model.clone())
            .agent(Agent::new("a"))
            .middleware(every_kind(Action::Redact));
        Self {
            runtime: tokio.block_on(builder.start()).unwrap(),
            tokio,
            model,
        }
    }

    /// What a reader gets when the model writes `text` in pieces of these numbers of characters,
    /// over and over.
    fn stream(&self, text: &str, sizes: &[usize]) -> String {
        let mut characters = text.chars();
        let pieces = sizes
            .iter()
            .cycle()
            .map(|size| characters.by_ref().take(*size).collect::<String>());
        *self.model.0.lock().unwrap() = pieces.take_while(|piece| !piece.is_empty()).collect();
        self.tokio
            .block_on(async { streamed(&events(&mut self.runtime.ask("Go.").stream()).await) })
    }
}

fn runner() -> TestRunner {
    TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })
}

fn piece_sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(1..9usize, 1..5)
}

/// One of the ways to write the ASCII character `c`.
fn disguise(c: char, way: u8) -> String {
    let code = u32::from(c);
    match way {
        0 if c == ' ' => "\u{3000}".into(),
        0 => char::from_u32(code + 0xfee0).unwrap().into(),
        1 => format!("%{code:02X}"),
        2 => format!("&#{code};"),
        3 => format!("&amp;#x{code:x};"),
        4 => format!("\\u{code:04x}"),
        5 if c == ' ' => "\t".into(),
        5 if c == '-' => "\u{2011}".into(),
        _ => c.into(),
    }
}

#[test]
fn a_value_is_redacted_whole_in_any_disguise_and_any_pieces() {
    let values = select(vec![
        ("bob.lee@mail.example.org", "[REDACTED_EMAIL]"),
        ("4242 4242 4242 4242", "[REDACTED_CARD]"),
        ("+1 (202) 555-0143", "[REDACTED_PHONE]"),
        ("8 900 1234567", "[REDACTED_PHONE]"),
        ("192.0.2.1", "[REDACTED_IP]"),
        ("EMP 42", "[REDACTED_ID]"),
    ]);
    let ways = prop::collection::vec(
        (
            0..9u8,
            select(vec!["", "", "", "\u{200b}", "\u{ad}", "&zwj;"]),
        ),
        24,
    );
    let before = select(vec!["", "see ", "это: ", "号码，", "&lt;", "\n"]);
    let after = select(vec!["", " now", ". Спасибо", "。", "&gt;", "\n"]);
    let streaming = Streaming::new();
    let cases = (values, ways, before, after, piece_sizes());
    let result = runner().run(
        &cases,
        |((value, redaction), ways, before, after, sizes)| {
            let mut text = before.to_owned();
            for (at, (c, (way, invisible))) in value.chars().zip(ways).enumerate() {
                text += if at > 0 { invisible } else { "" };
                text += &disguise(c, way);
            }
            text += after;
            prop_assert_eq!(
                streaming.stream(&text, &sizes),
                format!("{before}{redaction}{after}")
            );
            Ok(())
        },
    );
    result.unwrap();
}

/// Values and the characters that matter to detectors, in any order.
fn mixed_text() -> impl Strategy<Value = String> {
    let values = [
        "ann@example.com",
        "李雷@例子.中国",
        "bob&#64;example.org",
        "4111 1111 1111 1111",
        "４２４２\t4242%204242 4242",
        "+1 (415) 555-0123",
        "192.0.2.1",
        "2001:db8::1",
        "EMP 42",
        "EMP\n7",
        "<id2_abcdefghijkl>",
    ];
    let others = " | |\n|.|:|-|, \
                  |(|@|%|%2|%25|&|&amp;|;|#|\\|\\n|\\u53f7|x|1|40|是|。|é|Да|\u{200b}|²"
        .split('|');
    let parts = select(values.into_iter().chain(others).collect::<Vec<_>>());
    prop::collection::vec(parts, 0..14).prop_map(|parts| format!("! {}", parts.concat()))
}

#[test]
fn text_is_cleaned_alike_however_it_is_split() {
    let streaming = Streaming::new();
    let result = runner().run(&(mixed_text(), piece_sizes()), |(text, sizes)| {
        prop_assert_eq!(
            streaming.stream(&text, &sizes),
            streaming.stream(&text, &[usize::MAX])
        );
        Ok(())
    });
    result.unwrap();
}

#[test]
fn placeholders_bring_any_text_back_byte_for_byte() {
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let outbox = Outbox::default();
    let bench = Bench::with(vec![outbox.tool()], |builder| {
        builder.middleware(every_kind(Action::Placeholder))
    });
    let bench = tokio.block_on(bench);
    let result = runner().run(&mixed_text(), |text| {
        let arguments = json!({"text": text});
        tokio.block_on(bench.call("send", arguments.clone()));
        prop_assert_eq!(outbox.sent().pop(), Some(arguments));
        Ok(())
    });
    result.unwrap();
}
