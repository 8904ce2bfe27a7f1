# Installs rocmenv for this user, then runs `rocmenv setup` with these arguments.
#
#   powershell -ExecutionPolicy Bypass -File scripts\bootstrap.ps1 comfyui
#   $env:ROCMENV_SOURCE = 'GIT_URL'; & ([scriptblock]::Create((irm SCRIPT_URL))) comfyui
#
# ROCMENV_SOURCE is a clone, a git URL or a wheel. By default it is the clone that holds this script.
# It is written for Windows PowerShell 5.1, and in ASCII, since that reads a script in the system's code page.

# One block, so that nothing runs of a download that was cut short, and nothing stays in the user's session.
& {
$Script = {}.File # empty unless this runs from a file
$Words = @($args | ForEach-Object { $_ -join ',' }) # PowerShell takes gfx1100,gfx1101 for a list
$ErrorActionPreference = 'Stop'

$UvVersion = '0.13.17' # as in pyproject.toml

function Say($Text) {
    [Console]::Error.WriteLine($Text)
}

function Fail($Status, $Summary, $Hint) {
    $failure = New-Object Exception "error: $Summary`nhint: $Hint"
    $failure.Data['status'] = $Status
    throw $failure
}

# A path as the user means it. .NET does not follow PowerShell's current folder.
function Get-FullPath($Path) {
    $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($Path)
}

# Runs a program. 5.1's own way loses empty arguments and quotes, and reads output in the console's code page.
function Invoke-Program($Program, $Arguments, $Variables = @{}, $Folder = '.', [switch] $Capture) {
    $quoted = $Arguments | ForEach-Object { '"' + ($_ -replace '(\\*)"', '$1$1\"' -replace '(\\+)$', '$1$1') + '"' }
    $start = New-Object Diagnostics.ProcessStartInfo $Program, ($quoted -join ' ')
    $start.UseShellExecute = $false
    $start.WorkingDirectory = Get-FullPath $Folder
    foreach ($name in $Variables.Keys) { $start.EnvironmentVariables[$name] = $Variables[$name] }
    if ($Capture) {
        $start.RedirectStandardOutput = $start.RedirectStandardError = $true
        $start.StandardOutputEncoding = [Text.Encoding]::UTF8
    }
    $process, $output = [Diagnostics.Process]::Start($start), ''
    if ($Capture) {
        $null = $process.StandardError.ReadToEndAsync()
        $output = $process.StandardOutput.ReadToEnd().Trim()
    }
    $process.WaitForExit()
    @{ Status = $process.ExitCode; Output = $output }
}

# The requirement, and the folder in which uv is to read it. Never the bare name: rocmenv is not on PyPI.
function Find-Source {
    $source = $env:ROCMENV_SOURCE
    if (-not $source) { $source = if ($Script) { Split-Path (Split-Path $Script) } else { '.' } }
    $nowhere = [IO.Path]::GetPathRoot($PSHOME)
    if ($source -match '^git\+.*://|://.*\.whl$') { return "rocmenv @ $source", $nowhere }
    if ($source -match '://') { return "rocmenv @ git+$source", $nowhere }
    if ($source -match '^([\w.-]+@[\w.-]+):(.*)') { return "rocmenv @ git+ssh://$($Matches[1])/$($Matches[2])", $nowhere }
    $path = Get-FullPath $source
    $project = [IO.Path]::Combine($path, 'pyproject.toml')
    if ([IO.File]::Exists($project) -and [IO.File]::ReadAllText($project) -match '(?m)^name = "rocmenv"') {
        return '.', $path
    }
    if ([IO.File]::Exists($path) -and $path -like '*.whl') {
        return "./$([IO.Path]::GetFileName($path))", [IO.Path]::GetDirectoryName($path)
    }
    Fail 2 'There is no rocmenv here to install.' 'Run this from a clone, or set ROCMENV_SOURCE to a clone, a git URL or a wheel.'
}

# The index that setup will use, or nothing where uv finds it unaided.
function Find-Index {
    $index = $env:ROCMENV_INDEX_URL, $env:UV_DEFAULT_INDEX, $env:UV_INDEX_URL, $env:PIP_INDEX_URL |
        Where-Object { $_ } | Select-Object -First 1
    $previous = ''
    foreach ($word in $Words) {
        if ($word -match '^--index-url=(.*)') { $index = $Matches[1] }
        if ($previous -eq '--index-url') { $index = $word }
        $previous = $word
    }
    $uvSettings, $pipSettings = "$env:APPDATA/uv/uv.toml", "$env:APPDATA/pip/pip.ini"
    if (-not $index -and -not [IO.File]::Exists($uvSettings) -and [IO.File]::Exists($pipSettings)) {
        if ([IO.File]::ReadAllText($pipSettings) -match '(?m)^index[-_]url\s*[=:]\s*(\S+)') { $index = $Matches[1] }
    }
    $index
}

# The folder into which this uv puts commands, or nothing if it does not work.
function Get-CommandFolder($Uv) {
    try { $done = Invoke-Program $Uv 'tool', 'dir', '--bin' @{ NO_COLOR = '1' } -Capture } catch { return }
    if ($done.Status -eq 0) { [IO.Path]::GetFullPath($done.Output) }
}

# A uv that works. One that is fetched stays in rocmenv's cache, off the PATH.
function Find-Uv($Index) {
    $cache = if ($env:ROCMENV_HOME) { "$env:ROCMENV_HOME/cache" } else { "$env:LOCALAPPDATA/rocmenv/Cache" }
    $cache = Get-FullPath "$cache/bootstrap"
    $fetched = [IO.Path]::Combine($cache, 'uv.exe')
    $onPath = Get-Command uv -CommandType Application -ErrorAction Ignore | ForEach-Object { $_.Path }
    foreach ($uv in @($onPath) + "$env:USERPROFILE/.local/bin/uv.exe" + $fetched) {
        if ($uv -and (Get-CommandFolder $uv)) { return $uv }
    }
    Say 'Fetching uv'
    $draft = [IO.Directory]::CreateDirectory("$cache/draft.$([IO.Path]::GetRandomFileName())").FullName
    try {
        if ($Index) { Get-UvFromIndex $Index $draft } else { Get-UvFromItsMakers $draft }
        [IO.File]::Delete($fetched)
        [IO.File]::Move("$draft/uv.exe", $fetched)
    } catch {
        Say $_.Exception.GetBaseException().Message
        Fail 1 'Cannot fetch uv.' 'Check the network, name a mirror with --index-url, or install uv yourself. Then run this again.'
    } finally {
        [IO.Directory]::Delete($draft, $true)
    }
    $fetched
}

function Get-UvFromItsMakers($Draft) {
    $installer = [IO.Path]::Combine($Draft, 'install.ps1')
    Invoke-WebRequest -UseBasicParsing "https://astral.sh/uv/$UvVersion/install.ps1" | ForEach-Object {
        [IO.File]::WriteAllBytes($installer, $_.RawContentStream.ToArray())
    }
    $shell = Get-Command "$PSHOME/powershell.exe", "$PSHOME/pwsh.exe", "$PSHOME/pwsh" -ErrorAction Ignore | Select-Object -First 1
    $options = '-NoProfile', '-NonInteractive', '-ExecutionPolicy', 'Bypass', '-File', $installer
    $done = Invoke-Program $shell.Path $options @{ UV_UNMANAGED_INSTALL = $Draft } -Capture
    if ($done.Status) { throw "uv's installer failed. $($done.Output)" }
}

# Saves an address in a file, and gives the address after redirects. The login goes to the index's own host only.
function Save-Address([uri] $Address, [uri] $Index, $File) {
    $request = [Net.WebRequest]::Create(($Address.AbsoluteUri -replace '://[^/]*@', '://'))
    if ($Index.UserInfo -and $Address.Scheme -eq $Index.Scheme -and $Address.Authority -eq $Index.Authority) {
        $login = [Text.Encoding]::UTF8.GetBytes([uri]::UnescapeDataString($Index.UserInfo))
        $request.Headers['Authorization'] = 'Basic ' + [Convert]::ToBase64String($login)
    }
    $reply, $stream = $request.GetResponse(), [IO.File]::Create($File)
    try { $reply.GetResponseStream().CopyTo($stream); $reply.ResponseUri } finally { $stream.Close(); $reply.Close() }
}

function Get-UvFromIndex($Index, $Draft) {
    $page = $Index.TrimEnd('/') + '/uv/' + $(if ($Index -like 'file:*') { 'index.html' })
    $base = Save-Address $page $Index "$Draft/page"
    $pattern = 'href="([^"#]*uv-' + [regex]::Escape($UvVersion) + '-[^"/]*win_amd64\.whl[^"#]*)(?:#sha256=(\w+))?'
    $link = [regex]::Match([IO.File]::ReadAllText("$Draft/page"), $pattern)
    if (-not $link.Success) { throw "The index has no uv $UvVersion for Windows." }
    $address = New-Object uri $base, ([Net.WebUtility]::HtmlDecode($link.Groups[1].Value))
    $null = Save-Address $address $Index "$Draft/uv.zip"
    $hash = [Security.Cryptography.SHA256]::Create().ComputeHash([IO.File]::ReadAllBytes("$Draft/uv.zip"))
    if ($link.Groups[2].Value -notin '', [BitConverter]::ToString($hash).Replace('-', '')) {
        throw "uv's wheel does not have the hash that the index gives."
    }
    Add-Type -AssemblyName System.IO.Compression.FileSystem
    [IO.Compression.ZipFile]::ExtractToDirectory("$Draft/uv.zip", "$Draft/wheel")
    [IO.File]::Move("$Draft/wheel/uv-$UvVersion.data/scripts/uv.exe", "$Draft/uv.exe")
}

function Install-Rocmenv {
    if ($env:OS -ne 'Windows_NT') { Fail 1 'This script is for Windows.' 'On Linux and in WSL2, run bootstrap.sh.' }
    $requirement, $folder = Find-Source
    $index = Find-Index
    if ([Net.ServicePointManager]::SecurityProtocol) { # unless Windows chooses, 5.1 may leave TLS 1.2 out
        [Net.ServicePointManager]::SecurityProtocol = [Net.ServicePointManager]::SecurityProtocol -bor 3072
    }
    $uv = Find-Uv $index
    Say 'Installing rocmenv'
    $variables = if ($index) { @{ UV_DEFAULT_INDEX = "$index" } } else { @{} }
    $options = 'tool', 'install', '--quiet', '--force', '--no-cache', '--compile-bytecode', '--python', '>=3.10'
    if ((Invoke-Program $uv ($options + $requirement) $variables $folder).Status) {
        Fail 1 'Cannot install rocmenv.' "uv's message is above. It needs PyPI or --index-url, and git for a git URL."
    }
    $bin, $status = (Get-CommandFolder $uv), 0
    if ($Words.Count) {
        $status = (Invoke-Program ([IO.Path]::Combine($bin, 'rocmenv')) (@('setup') + $Words)).Status
    } else {
        Say 'rocmenv is installed. Next: rocmenv setup APPLICATION'
    }
    $found = Get-Command rocmenv -CommandType Application -ErrorAction Ignore | Select-Object -First 1
    if (-not $found -or [IO.Path]::GetDirectoryName($found.Path) -ne $bin) {
        $program, $entry = $uv, "$bin$([IO.Path]::PathSeparator)" | ForEach-Object {
            [Management.Automation.Language.CodeGeneration]::EscapeSingleQuotedStringContent($_)
        }
        Say "`nrocmenv is not on your PATH yet. In PowerShell, this adds it for now and for new windows:"
        Say "  & '$program' tool update-shell; `$env:PATH = '$entry' + `$env:PATH"
    }
    $status
}

try {
    $status = Install-Rocmenv
} catch {
    if (-not $_.Exception.Data.Contains('status')) { throw }
    Say $_.Exception.Message
    $status = $_.Exception.Data['status']
}
# Outside a file, `exit` would close the user's window.
if ($Script) { exit $status } else { $global:LASTEXITCODE = $status }
} @args
