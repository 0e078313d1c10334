# Sets up all that is missing, then runs the demo, the tests or the GPU report: scripts\run.ps1 demo|test|gpu [arguments]
$task, $rest = $args
if ($task -notin 'demo', 'test', 'gpu') { throw 'usage: scripts\run.ps1 demo|test|gpu [arguments]' }
$ErrorActionPreference = 'Stop'
Set-Location (Split-Path $PSScriptRoot)

function Assert-Success($step) { if ($LASTEXITCODE) { throw "$step failed with code $LASTEXITCODE" } }

function Install-WithWinget($id) {
    winget install --exact --id $id --accept-source-agreements --accept-package-agreements @args
}

function Test-Runtime {  # with one before 14.40, ONNX Runtime fails to load
    $version = (Get-Item "$env:SystemRoot\System32\msvcp140.dll" -ErrorAction SilentlyContinue).VersionInfo
    $version -and [version]"$($version.FileMajorPart).$($version.FileMinorPart)" -ge [version]'14.40'
}

function Test-Python($command) {  # whether torch and ONNX Runtime have wheels for it
    $ErrorActionPreference = 'Continue'  # or Windows PowerShell would throw at any line on stderr
    if (-not (Get-Command $command -ErrorAction SilentlyContinue)) { return $false }
    $check = "import sys, sysconfig as c; assert sys.version_info[:2] == (3, 14) and c.get_platform() == 'win-amd64'"
    & $command @args -c "$check and not c.get_config_var('Py_GIL_DISABLED')" 2>$null | Out-Null
    -not $LASTEXITCODE
}

if (-not (Test-Runtime)) {
    Install-WithWinget 'Microsoft.VCRedist.2015+.x64' --force
    if (-not (Test-Runtime)) { throw "Install Microsoft's latest Visual C++ runtime for x64, restart, and run this again." }
}
if (-not (Test-Path .venv\Scripts\pip.exe) -or -not (Test-Python .venv\Scripts\python.exe)) {
    $own = "$env:LOCALAPPDATA\Programs\Python\Python314\python.exe"
    $choices = @(@('py', '-3.14'), @('python'), @($own))
    $python = $null
    foreach ($choice in $choices) {
        if (Test-Python @choice) { $python = $choice; break }
    }
    if (-not $python) {
        Install-WithWinget Python.Python.3.14 --scope user --architecture x64
        if (-not (Test-Python $own)) { throw 'Install a 64-bit Python 3.14, and run this again.' }
        $python = @($own)
    }
    & $python[0] @($python | Select-Object -Skip 1) -m venv --clear .venv
    Assert-Success 'Making .venv'
}
$nvidia = [bool](Get-Command nvidia-smi -ErrorAction SilentlyContinue)
$project = if ($task -ne 'demo') { '.[dev]' } elseif ($nvidia) { '.[cuda]' } else { '.' }
$wanted = (Get-FileHash pyproject.toml, constraints.txt).Hash -join ''
if ((Get-Content ".venv\ready-$task" -ErrorAction SilentlyContinue) -ne $wanted) {
    if ($nvidia) {  # on Windows, the default build of torch has no CUDA
        $torch = "$((Select-String '^torch==' constraints.txt).Line)+cu132"
        .venv\Scripts\python.exe -m pip install $torch --index-url https://download.pytorch.org/whl/cu132
        Assert-Success 'Installing torch for CUDA'
    }
    .venv\Scripts\python.exe -m pip install -c constraints.txt -e $project
    Assert-Success 'Installing holoserve'
    Set-Content ".venv\ready-$task" $wanted
}

switch ($task) {
    'demo' { .venv\Scripts\holoserve.exe demo $rest }
    'test' { .venv\Scripts\pytest.exe -n 3 --dist worksteal $rest }
    'gpu' { .venv\Scripts\python.exe scripts\gpu_report.py $rest }
}
exit $LASTEXITCODE
