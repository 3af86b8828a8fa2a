"""Named sets of hosts for `[net] presets`. Each host is allowed on port 443 alone."""

# A host added here widens every policy that names the preset, so each one must belong to that service.
PRESETS = {
    "pypi": ("pypi.org", "files.pythonhosted.org"),
    "npm": ("registry.npmjs.org", "registry.yarnpkg.com"),
    "crates": ("crates.io", "index.crates.io", "static.crates.io"),
    "github": (
        "github.com",
        "api.github.com",
        "codeload.github.com",
        "raw.githubusercontent.com",
        "objects.githubusercontent.com",
        "release-assets.githubusercontent.com",
    ),
    "anthropic": ("api.anthropic.com",),
    "openai": ("api.openai.com",),
}

# Installing packages is everyday work: these hold after taint, and a command that uses them brings none.
PACKAGE_PRESETS = ("pypi", "npm", "crates")
# A model only answers what the command sent, so these bring no taint. But anyone's key can carry data out through one.
MODEL_PRESETS = ("anthropic", "openai")
