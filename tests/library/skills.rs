use std::fs;

use greenroom::toolkit::Skills;
use serde_json::json;

use crate::support::*;

fn skill(folder: &std::path::Path, text: impl AsRef<[u8]>) -> Result<Skills, greenroom::Error> {
    fs::create_dir_all(folder.join("pdf-forms/scripts")).unwrap();
    fs::write(folder.join("pdf-forms/SKILL.md"), text).unwrap();
    Skills::load([folder])
}

#[tokio::test]
async fn a_skill_is_shown_in_three_stages_and_gives_nothing_outside_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let text = "\u{feff}--- \r\nname: pdf-forms\r\ndescription: >\r\n  Fills\r\n  forms.\r\nmetadata:\r\n  v: 1\r\n---\r\nThe body.  \r\n---\r\nMore.";
    let skills = skill(folder.path(), text).unwrap();
    fs::write(folder.path().join("pdf-forms/scripts/fill.py"), "print(1)").unwrap();
    fs::write(folder.path().join("secret"), "").unwrap();
    let bench = Bench::new(skills.tools()).await;

    let body = bench.call("load_skill", json!({"name": "pdf-forms"})).await;

    assert!(bench.model.requests()[0].instructions.ends_with("\n- pdf-forms: Fills forms."));
    assert!(!format!("{:?}", bench.model.requests()[0]).contains("The body."));
    assert_eq!(body, "The body.\n---\nMore.\n\n[Its files, for read_skill_file: scripts/fill.py]");
    assert_eq!(
        bench.call("read_skill_file", json!({"name": "pdf-forms", "path": "scripts/fill.py"})).await,
        "print(1)\n"
    );
    assert_has(bench.call("read_skill_file", json!({"name": "pdf-forms", "path": "../secret"})).await, "leads outside");
    assert_eq!(
        bench.call("load_skill", json!({"name": "pdf"})).await,
        "!There is no skill `pdf`. There are: pdf-forms."
    );
}

#[test]
fn a_broken_skill_names_its_file_and_its_fault() {
    let folder = tempfile::tempdir().unwrap();
    let front = |lines: &str| format!("---\n{lines}\n---\n");
    let aliases: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    for (text, fault) in [
        ("Just text.".to_owned(), "must begin with front matter"),
        ("---\nname: pdf-forms\n".into(), "must begin with front matter"),
        (front("name: pdf-forms"), "missing field `description`"),
        (
            front("name: pdf-forms\ndescription: Use when: asked"),
            "at line 3 column 22; quote a value that holds a colon",
        ),
        (front("name: PDF--forms\ndescription: d"), "lowercase letters and digits"),
        (front("name: other\ndescription: d"), "must be that of its folder"),
        (front("name: pdf-forms\ndescription: ''"), "1 to 1,024 characters"),
        (front(&format!("a0: &a0 x\n{aliases}name: *a11\ndescription: d")), "its front matter is wrong"),
        (front(&"[".repeat(10_000)), "its front matter is wrong"),
        ("x".repeat(300_000), "larger than the limit"),
    ] {
        let error = skill(folder.path(), text).unwrap_err();
        assert_has(&error, &folder.path().join("pdf-forms/SKILL.md").display().to_string());
        assert_has(error, fault);
    }
    assert_has(Skills::load([folder.path().join("pdf-forms/scripts")]).unwrap_err(), "has a SKILL.md");
    assert_has(Skills::load([folder.path().join("none")]).unwrap_err(), "cannot read the skills in");
}
