"""The names in the built-in table. How they combine with a policy is in the `*_rules` modules."""


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


PRIVILEGE_COMMANDS = frozenset(_words("sudo sudoedit sudo-rs doas pkexec su run0"))
BUILT_IN_TOOLS = _words("""
    fs.* shell.* web.fetch web.search job.* process.list agent.spawn knowledge knowledge.* deps.list deps.read
    task.* event.emit finish plan.* workflow.* skill.load browser.*
""")
SENDING_TOOLS = _words("web.search")  # built in, but their arguments go beyond the host that they touch
HOST_TOOLS = _words("process.kill host.exec")
# How a model spells them. A rule that did the same would match nothing.
WIRE_NAMES = _words("""
    fs_read fs_write fs_edit fs_list fs_search fs_delete shell_exec shell_list shell_read shell_stop web_fetch
    web_search job_submit job_list job_show job_cancel process_list process_kill host_exec
""")

# Where a folder also holds a toolchain (~/.cargo, ~/.pulumi), only its secret files are listed.
CREDENTIAL_STORES = _words("""
    ~/.ssh ~/.gnupg ~/.password-store ~/.pki ~/.local/share/keyrings ~/.local/share/kwalletd ~/.config/sops
    ~/.config/age ~/.config/op ~/.1password ~/.vault-token ~/.Xauthority
    ~/.aws ~/.azure ~/.config/gcloud ~/.boto ~/.s3cfg ~/.oci ~/.config/doctl ~/.config/hcloud ~/.config/openstack
    ~/.config/rclone ~/.fly/config.yml ~/.databrickscfg ~/.kube ~/.docker ~/.config/containers/auth.json
    ~/.config/helm ~/.terraform.d/credentials.tfrc.json ~/.terraformrc ~/.pulumi/credentials.json
    ~/.netrc ~/.authinfo ~/.git-credentials ~/.config/git/credentials ~/.config/gh ~/.config/hub ~/.config/glab-cli
    ~/.npmrc ~/.yarnrc.yml ~/.pypirc ~/.config/pypoetry/auth.toml ~/.cargo/credentials ~/.cargo/credentials.toml
    ~/.gem/credentials ~/.m2/settings.xml ~/.m2/settings-security.xml ~/.gradle/gradle.properties
    ~/.config/composer/auth.json ~/.composer/auth.json ~/.nuget/NuGet/NuGet.Config
    ~/.pgpass ~/.my.cnf ~/.mylogin.cnf ~/.bash_history ~/.zsh_history
    ~/.cache/huggingface/token ~/.cache/huggingface/stored_tokens ~/.huggingface/token ~/.kaggle
    ~/.claude/.credentials.json ~/.claude.json ~/.codex/auth.json ~/.gemini/oauth_creds.json ~/.config/github-copilot
    ~/.mozilla ~/.thunderbird ~/.config/google-chrome ~/.config/chromium ~/.config/BraveSoftware
    ~/.config/microsoft-edge
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/security/opasswd /etc/sudoers /etc/sudoers.d
    /etc/krb5.keytab /etc/ssl/private /etc/pki/tls/private /etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ecdsa_key
    /etc/ssh/ssh_host_ed25519_key /etc/credstore /etc/credstore.encrypted /run/credentials /run/secrets
    /run/docker.sock /var/run/docker.sock /run/containerd /run/podman /run/crio
    /run/user/*/docker.sock /run/user/*/podman /run/user/*/gnupg /run/user/*/keyring /run/user/*/credentials
""")
SECRET_FILES = _words(".env .env.local")

# What the host runs at the next login, or at the next git command.
START_UP_FILES = _words("""
    ~/.profile ~/.bashrc ~/.bash_profile ~/.bash_login ~/.bash_logout ~/.bash_aliases ~/.bashrc.d ~/.zshenv ~/.zshrc
    ~/.zprofile ~/.zlogin ~/.zlogout ~/.kshrc ~/.cshrc ~/.tcshrc ~/.login ~/.config/fish ~/.xprofile ~/.xinitrc
    ~/.xsession ~/.xsessionrc ~/.pam_environment ~/.config/environment.d ~/.gitconfig ~/.config/git
    ~/.config/autostart ~/.config/systemd ~/.local/share/systemd
""")

GIT_CONTROLS = _words("config hooks commondir config.worktree")
GIT_SUBFOLDERS = _words("modules/** worktrees/**")

# These name something of the process that opens them, so what they resolve to on the host means nothing.
DEVICES = frozenset(
    _words(
        "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx /dev/stdin /dev/stdout /dev/stderr"
    )
)
DESCRIPTOR_FOLDERS = _words("/dev/fd /proc/self/fd")
PRIVATE_FOLDERS = _words("/tmp /dev/shm /dev/pts")
PROC_FILES = frozenset(
    "/proc/" + name
    for name in _words("""
        cpuinfo meminfo loadavg uptime version stat vmstat filesystems mounts self/status self/stat self/limits
        self/cgroup self/mounts self/mountinfo sys/kernel/osrelease sys/kernel/ostype sys/kernel/random/uuid
    """)
)

_PROVIDERS = _words("""
    OPENAI AZURE_OPENAI AZURE_AI ANTHROPIC CLAUDE CODEX GEMINI GOOGLE_AI GOOGLE_GENERATIVE_AI MISTRAL COHERE GROQ
    TOGETHER TOGETHERAI FIREWORKS DEEPSEEK DEEPINFRA OPENROUTER PERPLEXITY XAI CEREBRAS SAMBANOVA MOONSHOT DASHSCOPE
    OLLAMA VLLM LITELLM PINFOLD
""")


def is_provider_key(variable: str) -> bool:
    name = variable.upper()
    return name in ("GOOGLE_API_KEY", "CO_API_KEY", "AWS_BEARER_TOKEN_BEDROCK") or (
        name.endswith(("_KEY", "_TOKEN", "_SECRET")) and name.startswith(tuple(f"{each}_" for each in _PROVIDERS))
    )
