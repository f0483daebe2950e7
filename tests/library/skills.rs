use std::fs;
use std::path::Path;

use greenroom::Agent;
use greenroom::testing::Scripted;
use greenroom::toolkit::Skills;
use serde_json::json;

use crate::support::*;

fn skill(folder: &Path, text: impl AsRef<[u8]>) -> Result<Skills, greenroom::Error> {
    fs::create_dir_all(folder.join("pdf-forms/scripts")).unwrap();
    fs::write(folder.join("pdf-forms/SKILL.md"), text).unwrap();
    Skills::load([folder])
}

#[tokio::test]
async fn a_skill_is_shown_in_three_stages_and_gives_nothing_outside_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let text = "\u{feff}--- \r\nname: pdf-forms\r\ndescription: >\r\n  Fills\r\n  \
                forms.\r\nmetadata:\r\n  v: 1\r\n---\r\nThe body.  \r\n---\r\nMore.";
    let skills = skill(folder.path(), text).unwrap();
    fs::write(folder.path().join("pdf-forms/scripts/fill.py"), "print(1)").unwrap();
    fs::write(folder.path().join("secret"), "").unwrap();
    let bench = Bench::new(skills.tools()).await;

    let body = bench.call("load_skill", json!({"name": "pdf-forms"})).await;

    assert!(
        bench.model.requests()[0]
            .instructions
            .ends_with("\n- pdf-forms: Fills forms.")
    );
    assert!(!format!("{:?}", bench.model.requests()[0]).contains("The body."));
    assert_eq!(
        body,
        "The body.\n---\nMore.\n\n[Its files, for read_skill_file: scripts/fill.py]"
    );
    assert_eq!(
        bench
            .call(
                "read_skill_file",
                json!({"name": "pdf-forms", "path": "scripts/fill.py"})
            )
            .await,
        "print(1)\n"
    );
    assert_has(
        bench
            .call(
                "read_skill_file",
                json!({"name": "pdf-forms", "path": "../secret"}),
            )
            .await,
        "leads outside",
    );
    assert_eq!(
        bench.call("load_skill", json!({"name": "pdf"})).await,
        "!There is no skill `pdf`. There are: pdf-forms."
    );
}

fn put(folder: &Path, path: &str, front_matter: &str) {
    let file = folder.join(path);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(
        file,
        format!("---\n{front_matter}\n---\nThe body of {path}."),
    )
    .unwrap();
}

/// The lines about skills in a model's instructions.
async fn catalog(skills: &Skills) -> Vec<String> {
    let model = Scripted::new().on("a", "Done.");
    start(&model, [Agent::new("a").tools(skills.tools())])
        .await
        .ask("Go.")
        .await
        .unwrap();
    model.requests()[0]
        .instructions
        .lines()
        .skip(1)
        .map(str::to_owned)
        .collect()
}

#[tokio::test]
async fn a_skill_that_bends_the_format_is_loaded() {
    let long = "я".repeat(1068);
    let aliases: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)))
        .collect();
    for (front_matter, line) in [
        (
            format!("name: forms\ndescription: {long}"),
            format!("- forms: {long}"),
        ),
        (
            "name: forms\ndescription: Use when: asked\n  or told".into(),
            "- forms: Use when: asked or told".into(),
        ),
        (
            "name: forms\ndescription: [Beta] Fills".into(),
            "- forms: [Beta] Fills".into(),
        ),
        (
            "name: 'forms'\ndescription: >\n  Fills.\nargument-hint: [a] [b]".into(),
            "- forms: Fills.".into(),
        ),
        (
            "name: Forms\ndescription: 2024".into(),
            "- Forms: 2024".into(),
        ),
        (
            "description: Fills.\ndisable-model-invocation: false".into(),
            "- forms: Fills.".into(),
        ),
        (
            format!("a0: &a0 x\n{aliases}other: *a11\ndescription: Fills."),
            "- forms: Fills.".into(),
        ),
        (
            format!("description: Fills.\nmetadata: {}", "x".repeat(20_000)),
            "- forms: Fills.".into(),
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        put(folder.path(), "forms/SKILL.md", &front_matter);
        let skills = Skills::load([folder.path()]).unwrap();
        assert_eq!(catalog(&skills).await, [line]);
        assert_eq!(skills.warnings(), [] as [&str; 0]);
    }
}

#[tokio::test]
async fn a_skill_that_cannot_be_used_is_skipped_with_a_warning_that_names_its_file() {
    let folder = tempfile::tempdir().unwrap();
    put(
        folder.path(),
        "good/SKILL.md",
        "name: good\ndescription: Works.",
    );
    let front = |lines: &str| format!("---\n{lines}\n---\n");
    for (text, fault) in [
        ("Just text.".to_owned(), "must begin with front matter"),
        (
            "---\nname: pdf-forms\n".into(),
            "must begin with front matter",
        ),
        (front("name: pdf-forms"), "has no `description`"),
        (
            front("name: pdf-forms\ndescription: ''"),
            "has no `description`",
        ),
        (
            front("name: pdf-forms\ndescription:"),
            "has no `description`",
        ),
        (front(&"[".repeat(10_000)), "has no `description`"),
        (
            front("name: good\ndescription: A twin."),
            "good/SKILL.md has the same name",
        ),
        ("x".repeat(300_000), "larger than the limit"),
    ] {
        let skills = skill(folder.path(), text).unwrap();
        assert_eq!(catalog(&skills).await, ["- good: Works."]);
        let [warning] = skills.warnings() else {
            panic!("{:?}", skills.warnings())
        };
        assert_has(
            warning,
            &format!(
                "{} is skipped: ",
                folder.path().join("pdf-forms/SKILL.md").display()
            ),
        );
        assert_has(warning, fault);
    }
    assert_has(
        Skills::load([folder.path().join("pdf-forms/scripts")]).unwrap_err(),
        "has a SKILL.md",
    );
    assert_has(
        Skills::load([folder.path().join("none")]).unwrap_err(),
        "cannot read the skills in",
    );
}

#[tokio::test]
async fn skills_are_found_in_nested_folders_once_each_and_one_that_opts_out_is_hidden() {
    let folder = tempfile::tempdir().unwrap();
    for (path, front_matter) in [
        ("top/SKILL.md", "name: Top Skill\ndescription: One."),
        ("top/vendored/SKILL.md", "description: Inside a skill."),
        (".agents/skills/team/deep/SKILL.md", "description: Three."),
        ("team/small/skill.md", "description: Two."),
        ("node_modules/package/SKILL.md", "description: Installed."),
        (
            "deploy/SKILL.md",
            "description: Use when: told\ndisable-model-invocation: true # by hand only",
        ),
    ] {
        put(folder.path(), path, front_matter);
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink("..", folder.path().join("team/circle")).unwrap();

    let skills = Skills::load([folder.path(), &folder.path().join("team")]).unwrap();

    assert_eq!(
        catalog(&skills).await,
        ["- Top Skill: One.", "- small: Two.", "- deep: Three."]
    );
    let [warning] = skills.warnings() else {
        panic!("{:?}", skills.warnings())
    };
    assert_has(
        warning,
        "is loaded, although its name `Top Skill` is not that of its folder",
    );
    let bench = Bench::new(skills.tools()).await;
    assert_eq!(
        bench.call("load_skill", json!({"name": "small"})).await,
        "The body of team/small/skill.md."
    );
    assert_has(
        bench.call("load_skill", json!({"name": "deploy"})).await,
        "!There is no skill `deploy`",
    );
}

#[tokio::test]
async fn a_skills_secrets_are_neither_listed_nor_read() {
    let folder = tempfile::tempdir().unwrap();
    put(folder.path(), "forms/SKILL.md", "description: Fills.");
    put(folder.path(), "forms/.env", "KEY=1");
    let bench = Bench::new(Skills::load([folder.path()]).unwrap().tools()).await;

    assert_eq!(
        bench.call("load_skill", json!({"name": "forms"})).await,
        "The body of forms/SKILL.md."
    );
    let read = async |arguments| bench.call("read_skill_file", arguments).await;
    assert_eq!(
        read(json!({"name": "forms", "path": ".env"})).await,
        "!`.env` cannot be used: it is protected."
    );
    assert_has(
        read(json!({"name": "forms", "path": "SKILL.md", "offset": 2})).await,
        "!Not run",
    );
}
