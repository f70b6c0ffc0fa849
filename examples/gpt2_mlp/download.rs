//! Gets the default weights from the Hugging Face hub, and keeps them in the user's cache.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result};
use symheap::Team;
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

const HUB: &str = "https://huggingface.co";
const MODEL: &str = "distilbert/distilgpt2";
const FILE: &str = "model.safetensors";

/// Downloads 350 MB the first time. `XDG_CACHE_HOME` names the cache, and `HF_ENDPOINT` a mirror.
pub fn fetch() -> Result<PathBuf> {
    let cache =
        dirs::cache_dir().context("there is no cache (pass a model with --weights FILE)")?;
    let folder = cache.join("symheap-examples").join(MODEL);
    if !folder.join(FILE).exists() {
        let hub = env::var("HF_ENDPOINT").unwrap_or_default();
        let hub = if hub.trim().is_empty() { HUB } else { hub.trim().trim_end_matches('/') };
        let url = format!("{hub}/{MODEL}/resolve/main/{FILE}");
        download(&url, &folder)
            .with_context(|| format!("cannot download {url} (pass a copy with --weights FILE)"))?;
    }
    Ok(folder.join(FILE))
}

/// The file gets its name only once it is whole.
fn download(url: &str, folder: &Path) -> Result<()> {
    // It fails only if there is a provider already.
    #[expect(deprecated, reason = "a public file needs no post-quantum secrecy")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let config = Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .timeout_connect(Some(Duration::from_secs(60)));
    let mut body = config.build().new_agent().get(url).call()?.into_body().into_reader();
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut file = NamedTempFile::new_in(folder)?;
    io::copy(&mut body, &mut file)?;
    file.persist(folder.join(FILE))?;
    Ok(())
}

/// One rank at a time, so that the first on a host downloads and the others find it in the cache.
pub fn fetch_in_turn(team: &Team) -> Result<PathBuf> {
    let wait_turns = |turns| (0..turns).try_for_each(|_| team.barrier());
    wait_turns(team.rank().index())?;
    let path = fetch()?;
    wait_turns(team.size() - team.rank().index())?;
    Ok(path)
}
