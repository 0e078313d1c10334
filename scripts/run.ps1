# Sets up all that is missing, then runs the demo, the tests or the GPU report: scripts\run.ps1 demo|test|gpu [arguments]
$task, $rest = $args
if ($task -notin 'demo', 'test', 'gpu') { throw 'usage: scripts\run.ps1 demo|test|gpu [arguments]' }
$ErrorActionPreference = 'Stop'
Set-Location (Split-Path $PSScriptRoot)

function Assert-Success($step) { if ($LASTEXITCODE) { throw "$step failed with code $LASTEXITCODE" } }

if (-not (Test-Path "$env:SystemRoot\System32\msvcp140.dll")) {  # torch and ONNX Runtime need it
    winget install --exact --id 'Microsoft.VCRedist.2015+.x64' --accept-source-agreements --accept-package-agreements
    Assert-Success 'Installing the Visual C++ runtime'
}
if (-not (Test-Path .venv\Scripts\pip.exe)) {
    $python = 'py'
    if (-not (Get-Command py -ErrorAction SilentlyContinue)) {
        winget install --exact --id Python.Python.3.12 --scope user --accept-source-agreements --accept-package-agreements
        $python = "$env:LOCALAPPDATA\Programs\Python\Python312\python.exe"
    }
    & $python -m venv .venv
    Assert-Success 'Making .venv'
}
$nvidia = [bool](Get-Command nvidia-smi -ErrorAction SilentlyContinue)
$project = if ($task -ne 'demo') { '.[dev]' } elseif ($nvidia) { '.[cuda]' } else { '.' }
$wanted = (Get-FileHash pyproject.toml, constraints.txt).Hash -join ''
if ((Get-Content ".venv\ready-$task" -ErrorAction SilentlyContinue) -ne $wanted) {
    if ($nvidia) {  # on Windows, the default build of torch has no CUDA
        $torch = "$((Select-String '^torch==' constraints.txt).Line)+cu130"
        .venv\Scripts\python.exe -m pip install $torch --index-url https://download.pytorch.org/whl/cu130
        Assert-Success 'Installing torch for CUDA'
    }
    .venv\Scripts\python.exe -m pip install -c constraints.txt -e $project
    Assert-Success 'Installing holoserve'
    Set-Content ".venv\ready-$task" $wanted
}

switch ($task) {
    'demo' { .venv\Scripts\holoserve.exe demo $rest }
    'test' { .venv\Scripts\pytest.exe -n 2 --dist worksteal $rest }
    'gpu' { .venv\Scripts\python.exe scripts\gpu_report.py $rest }
}
exit $LASTEXITCODE
