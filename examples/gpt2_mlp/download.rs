//! Gets the default weights from the Hugging Face hub, or from its cache.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hf_hub::HFClientSync;
use symheap::Team;

const OWNER: &str = "distilbert";
const MODEL: &str = "distilgpt2";

/// Downloads 350 MB the first time. `HF_HOME` names the cache, and `HF_ENDPOINT` a mirror.
pub fn fetch() -> Result<PathBuf> {
    HFClientSync::new()
        .and_then(|hub| {
            hub.model(OWNER, MODEL).download_file().filename("model.safetensors").send()
        })
        .with_context(|| {
            format!("cannot download {OWNER}/{MODEL} (pass a copy with --weights FILE)")
        })
}

/// One rank at a time, so that the first on a host downloads and the others find it in the cache.
pub fn fetch_in_turn(team: &Team) -> Result<PathBuf> {
    let wait_turns = |turns| (0..turns).try_for_each(|_| team.barrier());
    wait_turns(team.rank().index())?;
    let path = fetch()?;
    wait_turns(team.size() - team.rank().index())?;
    Ok(path)
}
