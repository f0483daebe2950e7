//! A report as JUnit XML, which CI systems show. Each case is a test.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::text::{one_line, write_trials};
use super::{CaseResult, Report, Verdict};

const SUITE: &str = "greenroom eval";

pub(super) fn write(report: &Report) -> io::Result<Vec<u8>> {
    let summary = &report.summary;
    let totals = [
        ("name", SUITE.to_owned()),
        ("tests", summary.cases.to_string()),
        ("failures", summary.failed.to_string()),
        ("errors", summary.errors.to_string()),
        ("time", format!("{:.3}", summary.seconds)),
    ];
    let totals = totals.each_ref().map(|(key, value)| (*key, value.as_str()));
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let suites = xml.create_element("testsuites").with_attributes(totals);
    suites.write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals);
        suite.write_inner_content(|xml| {
            let mut cases = report.results.iter();
            cases.try_for_each(|case| write_case(xml, case))
        })?;
        Ok(())
    })?;
    Ok(xml.into_inner())
}

fn write_case(xml: &mut Writer<Vec<u8>>, case: &CaseResult) -> io::Result<()> {
    let seconds: f64 = case.all_trials().map(|trial| trial.seconds).sum();
    let test = xml.create_element("testcase").with_attributes([
        ("name", &*legal(&one_line(&case.name))),
        ("classname", SUITE),
        ("time", &format!("{seconds:.3}")),
    ]);
    let element = match case.verdict {
        Verdict::Passed => return test.write_empty().map(drop),
        Verdict::Failed => "failure",
        Verdict::RunError | Verdict::ScorerError => "error",
    };
    let mut findings = case.all_trials().flat_map(|trial| &trial.findings);
    let message = findings.find(|finding| finding.verdict == case.verdict);
    let message = message.map(ToString::to_string).unwrap_or_default();
    let mut details = String::new();
    write_trials(&mut details, case, usize::MAX, usize::MAX).map_err(io::Error::other)?;
    test.write_inner_content(|xml| {
        xml.create_element(element)
            .with_attribute(("type", &*case.verdict.to_string()))
            .with_attribute(("message", &*legal(&message)))
            .write_text_content(BytesText::new(&legal(&details)))?;
        Ok(())
    })?;
    Ok(())
}

/// Without the two characters besides control characters that XML cannot even escape.
fn legal(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "")
}
