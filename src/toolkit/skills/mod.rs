//! Skills in the Agent Skills format: folders with a `SKILL.md`, which a model is shown in three
//! stages.

mod find;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::{Access, Folder, Protection, Read};
use crate::front_matter::FrontMatter;
use crate::store_files::open_unless_store;
use crate::util::{excerpt, list, trim_lines};
use crate::{Error, Tool, ToolError, text};

const MAX_BYTES: usize = 256 << 10;
const MAX_NAME_CHARACTERS: usize = 64;
const MAX_NAME_BYTES: usize = 512;
/// Every request carries each description.
const MAX_DESCRIPTION_BYTES: usize = 8 << 10;
const MAX_LISTED: usize = 100;

/// Skills for one agent. Its instructions get their names and descriptions, the tool `load_skill`
/// gives one's own instructions, and `read_skill_file` its other files. Its scripts run only in a
/// shell that is given these skills.
///
/// ```no_run
/// let skills = greenroom::toolkit::Skills::load(["skills/"])?;
/// let agent = greenroom::Agent::new("writer").tools(skills.tools());
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Skills {
    by_name: Arc<IndexMap<String, Skill>>,
    warnings: Vec<String>,
    protection: Protection,
}

#[derive(Debug)]
struct Skill {
    description: String,
    body: String,
    /// Its `SKILL.md`, as an absolute path.
    file: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
struct Name {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SkillFile {
    /// The skill.
    name: String,
    #[serde(flatten)]
    read: Read,
}

impl Skills {
    /// Reads each of `folders`, which is a skill or holds skills, and fails if one does neither. A
    /// skill that cannot be used is skipped, with a [warning](Self::warnings) that is also
    /// logged.
    pub fn load(folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        let skills = Self::load_quietly(folders)?;
        for warning in &skills.warnings {
            tracing::warn!(parent: None, "{warning}");
        }
        Ok(skills)
    }

    /// Like [`load`](Self::load), for a caller that shows the warnings itself.
    pub fn load_quietly(
        folders: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self, Error> {
        let mut by_name = IndexMap::<String, Skill>::new();
        let mut warnings = Vec::new();
        for folder in folders {
            for file in find::skill_files(folder.as_ref(), &mut warnings).map_err(Error::Config)? {
                let mut warn = |remark: String| {
                    warnings.push(format!("the skill {} {remark}", file.display()))
                };
                let (name, skill) = match read(&file) {
                    Ok(Some(named)) => named,
                    Ok(None) => continue,
                    Err(fault) => {
                        warn(format!("is skipped: {fault}"));
                        continue;
                    }
                };
                match by_name.get(&name) {
                    Some(first) if first.file.canonicalize().ok() == file.canonicalize().ok() => {}
                    Some(first) => warn(format!(
                        "is skipped: {} has the same name",
                        first.file.display()
                    )),
                    None => {
                        if let Some(flaw) = flaw_of_name(&name, skill.folder()) {
                            warn(format!("is loaded, although {flaw}"));
                        }
                        by_name.insert(name, skill);
                    }
                }
            }
        }
        Ok(Self {
            by_name: Arc::new(by_name),
            warnings,
            protection: Protection::default(),
        })
    }

    /// A sentence for each skill that was skipped, or whose name breaks the format's rules. It
    /// names the file.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Puts `paths` out of the reach of `read_skill_file`.
    #[must_use]
    pub fn protect(mut self, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.protection
            .hidden
            .extend(paths.into_iter().map(Into::into));
        self
    }

    /// `folder`, and the file and the folder of each skill in it, which may be links to elsewhere.
    /// Give them to [`Files::protect_from_changes`](super::Files::protect_from_changes), so that no
    /// agent can rewrite a skill.
    pub fn paths_in(folder: impl Into<PathBuf>) -> Vec<PathBuf> {
        let folder = folder.into();
        let files = find::skill_files(&folder, &mut Vec::new()).unwrap_or_default();
        let folders: Vec<_> = files.iter().map(|file| file.with_file_name(".")).collect();
        [vec![folder], folders, files].concat()
    }

    /// The tools, to give to an agent.
    pub fn tools(&self) -> Vec<Tool> {
        if self.by_name.is_empty() {
            return Vec::new();
        }
        let mut catalog = "If one of these skills fits the task, call load_skill first, and \
                           follow it:"
            .to_owned();
        for (name, skill) in self.by_name.iter() {
            catalog += &format!("\n- {name}: {}", skill.description);
        }
        let skills = self.clone();
        let load = move |Name { name }| skills.clone().body(name);
        let skills = self.clone();
        let read = move |SkillFile { name, read }| skills.clone().file(name, read);
        vec![
            Tool::new("load_skill", "Get the instructions of a skill.", load)
                .instructions(catalog)
                .pinned()
                .idempotent()
                .internal(),
            Tool::new(
                "read_skill_file",
                "Read a file that belongs to a skill.",
                read,
            )
            .idempotent()
            .internal(),
        ]
    }

    /// Each skill's name, and where its folder really is.
    #[cfg(feature = "shell")]
    pub(super) fn folders(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        let skills = self.by_name.iter();
        skills.map(|(name, skill)| (&**name, crate::store_files::real_path(skill.folder())))
    }

    fn named(&self, name: &str) -> Result<&Skill, String> {
        self.by_name.get(name).ok_or_else(|| {
            let known = list(self.by_name.keys().map(String::as_str));
            format!(
                "There is no skill `{}`. There are: {known}.",
                excerpt(name, 64)
            )
        })
    }

    async fn body(self, name: String) -> Result<String, ToolError> {
        let skill = self.named(&name)?;
        let other_files = |folder: &Folder| {
            let mut files = folder.file_names();
            files.retain(|file| !file.eq_ignore_ascii_case("SKILL.md"));
            if files.len() > MAX_LISTED {
                let more = files.len() - MAX_LISTED;
                files.truncate(MAX_LISTED);
                files.push(format!("and {more} more"));
            }
            Ok(files.join(", "))
        };
        let files = Folder::run(
            skill.folder().into(),
            self.protection.clone(),
            Access::Read,
            other_files,
        )
        .await;
        Ok(match files.unwrap_or_default() {
            files if files.is_empty() => skill.body.clone(),
            files => format!(
                "{}\n\n[Its files, for read_skill_file: {files}]",
                skill.body
            ),
        })
    }

    async fn file(self, name: String, read: Read) -> Result<String, ToolError> {
        let folder = self.named(&name)?.folder().to_owned();
        Folder::run(folder, self.protection, Access::Read, |folder| {
            folder.read(read)
        })
        .await
    }
}

impl Skill {
    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }
}

/// The skill and its name. `None` if it says that no model is to load it.
fn read(file: &Path) -> Result<Option<(String, Skill)>, String> {
    if !file.is_file() {
        return Err("it is no regular file".into());
    }
    let text = text::read(
        open_unless_store(file).map_err(|error| error.to_string())?,
        MAX_BYTES,
    )?;
    let (front_matter, body) = FrontMatter::parse(&text)
        .ok_or("it must begin with front matter between two lines of `---`")?;
    let name = front_matter.text("name");
    let description = front_matter.text("description");
    if front_matter.is_true("disable-model-invocation") {
        return Ok(None);
    }
    if description.is_empty() {
        return Err("its front matter has no `description`".into());
    }
    let skill = Skill {
        description: excerpt(&description, MAX_DESCRIPTION_BYTES),
        body: trim_lines(body.trim()),
        file: std::path::absolute(file).map_err(|error| error.to_string())?,
    };
    let name = if name.is_empty() {
        folder_name(skill.folder())
    } else {
        excerpt(&name, MAX_NAME_BYTES)
    };
    Ok(Some((name, skill)))
}

fn folder_name(folder: &Path) -> String {
    folder
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn flaw_of_name(name: &str, folder: &Path) -> Option<String> {
    let is_named_so =
        |folder: &Path| caseless::canonical_caseless_match_str(&folder_name(folder), name);
    if name.chars().count() > MAX_NAME_CHARACTERS {
        Some(format!(
            "its name has more than {MAX_NAME_CHARACTERS} characters"
        ))
    } else if is_named_so(folder) || folder.canonicalize().is_ok_and(|real| is_named_so(&real)) {
        None
    } else {
        Some(format!(
            "its name `{}` is not that of its folder",
            name.escape_debug()
        ))
    }
}
