//! Skills in the Agent Skills format: folders with a `SKILL.md`, which a model is shown in three stages.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::{Folder, Read};
use crate::util::{excerpt, list, trim_lines};
use crate::{Error, Tool, ToolError, text};

const FILE: &str = "SKILL.md";
const MAX_BYTES: usize = 256 << 10;
const MAX_FRONT_MATTER_BYTES: usize = 16 << 10;
const MAX_LISTED: usize = 100;

/// Skills for one agent. Its instructions get their names and descriptions, the tool `load_skill` gives one's own
/// instructions, and `read_skill_file` its other files. Scripts can be read, and are not run.
///
/// ```no_run
/// let skills = greenroom::toolkit::Skills::load(["skills/"])?;
/// let agent = greenroom::Agent::new("writer").tools(skills.tools());
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Skills(Arc<IndexMap<String, Skill>>);

#[derive(Debug)]
struct Skill {
    description: String,
    body: String,
    folder: PathBuf,
}

#[derive(Deserialize)]
#[serde(expecting = "the keys `name` and `description`")]
struct FrontMatter {
    name: String,
    description: String,
}

#[derive(Deserialize, JsonSchema)]
struct Name {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct SkillFile {
    /// The skill.
    name: String,
    #[serde(flatten)]
    read: Read,
}

impl Skills {
    /// Reads each of `folders`, which is a skill or holds skills. An error names the file.
    pub fn load(folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        let mut skills = IndexMap::<String, Skill>::new();
        for folder in folders {
            for folder in find(folder.as_ref()).map_err(Error::Config)? {
                let broken =
                    |fault| Error::Config(format!("the skill {} is broken: {fault}", folder.join(FILE).display()));
                let (name, skill) = read(&folder).map_err(broken)?;
                if let Some(other) = skills.get(&name).filter(|other| other.folder != skill.folder) {
                    return Err(broken(format!("{} has the same name", other.folder.join(FILE).display())));
                }
                skills.insert(name, skill);
            }
        }
        Ok(Self(Arc::new(skills)))
    }

    /// The tools, to give to an agent.
    pub fn tools(&self) -> Vec<Tool> {
        let lines: Vec<_> = self.0.iter().map(|(name, skill)| format!("- {name}: {}", skill.description)).collect();
        let (one, other) = (self.clone(), self.clone());
        let load =
            Tool::new("load_skill", "Get the instructions of a skill.", move |Name { name }| one.clone().body(name));
        let catalog = format!(
            "If one of these skills fits the task, call load_skill first, and follow it:\n{}",
            lines.join("\n")
        );
        let read =
            Tool::new("read_skill_file", "Read a file that belongs to a skill.", move |SkillFile { name, read }| {
                let folder = other.named(&name).map(|skill| skill.folder.clone());
                async move { Folder::visit(folder?, false, |folder| folder.read(read)).await }
            });
        if self.0.is_empty() { Vec::new() } else { vec![load.instructions(catalog).idempotent(), read.idempotent()] }
    }

    fn named(&self, name: &str) -> Result<&Skill, ToolError> {
        let known = || list(self.0.keys().map(String::as_str));
        Ok(self
            .0
            .get(name)
            .ok_or_else(|| format!("There is no skill `{}`. There are: {}.", excerpt(name, 64), known()))?)
    }

    async fn body(self, name: String) -> Result<String, ToolError> {
        let Skill { body, folder, .. } = self.named(&name)?;
        let others = |folder: &Folder| {
            Ok(folder.file_names(MAX_LISTED).into_iter().filter(|file| file != FILE).collect::<Vec<_>>().join(", "))
        };
        Ok(match Folder::visit(folder.clone(), false, others).await.unwrap_or_default() {
            files if files.is_empty() => body.clone(),
            files => format!("{body}\n\n[Its files, for read_skill_file: {files}]"),
        })
    }
}

fn find(folder: &Path) -> Result<Vec<PathBuf>, String> {
    if folder.join(FILE).exists() {
        return Ok(vec![folder.into()]);
    }
    let entries = std::fs::read_dir(folder)
        .map_err(|error| format!("cannot read the skills in {}: {error}", folder.display()))?;
    let mut found: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    if let Some(misspelt) = found.iter().find(|path| !path.join(FILE).exists() && path.join("skill.md").exists()) {
        return Err(format!("{} must be named {FILE}, in capitals", misspelt.join("skill.md").display()));
    }
    found.retain(|path| path.join(FILE).exists());
    found.sort();
    if found.is_empty() {
        Err(format!("neither {} nor a folder in it has a {FILE}", folder.display()))
    } else {
        Ok(found)
    }
}

fn read(folder: &Path) -> Result<(String, Skill), String> {
    let folder = std::path::absolute(folder).map_err(|error| error.to_string())?;
    let file = Some(folder.join(FILE)).filter(|file| file.is_file()).ok_or("it is no regular file")?;
    let text = text::read(std::fs::File::open(file).map_err(|error| error.to_string())?, MAX_BYTES)?;
    let (front_matter, body) = split(&text).ok_or("it must begin with front matter between two lines of `---`")?;
    if front_matter.len() > MAX_FRONT_MATTER_BYTES {
        return Err(format!("its front matter is larger than the limit of {MAX_FRONT_MATTER_BYTES} bytes"));
    }
    let FrontMatter { name, description } = yaml_serde::from_str(front_matter).map_err(|error| {
        let hint =
            if error.to_string().starts_with("mapping values") { "; quote a value that holds a colon" } else { "" };
        format!("its front matter is wrong: {}{hint}", excerpt(&error.to_string(), 300))
    })?;
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase());
    let is_folders = |path: &Path| {
        path.file_name().is_some_and(|own| crate::script::fold(&own.to_string_lossy()) == crate::script::fold(&name))
    };
    if name.chars().count() > 64 || !name.split('-').all(is_word) {
        return Err("its name must be up to 64 lowercase letters and digits, with single hyphens between them".into());
    }
    if !is_folders(&folder) && !folder.canonicalize().is_ok_and(|real| is_folders(&real)) {
        return Err(format!("its name `{name}` must be that of its folder"));
    }
    let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    if !(1..=1024).contains(&description.chars().count()) {
        return Err("its description must have 1 to 1,024 characters".into());
    }
    Ok((name, Skill { description, body: trim_lines(body.trim()), folder }))
}

/// The front matter with all that is before it, so that its lines keep their numbers, and the body.
fn split(text: &str) -> Option<(&str, &str)> {
    let mut end = 0;
    let lines = text.split_inclusive('\n').map(|line| {
        end += line.len();
        (line.trim_end(), end - line.len(), end)
    });
    let mut lines = lines.skip_while(|(line, ..)| line.is_empty());
    lines.next().filter(|(line, ..)| *line == "---")?;
    lines.find(|(line, ..)| *line == "---").map(|(_, start, end)| (&text[..start], &text[end..]))
}
